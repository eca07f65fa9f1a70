"""Numbers as people write them: either decimal mark, grouped digits, Fortran's exponents."""

import re
from collections.abc import Callable

OTHER_MARK = {".": ",", ",": "."}

_TYPOGRAPHY = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{THIN SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "d": "e",
        "D": "e",
    }
)
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} '])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in OTHER_MARK.items()
}
SWAP_MARKS = str.maketrans(",.", ".,")


def plain_parser(decimal: str) -> Callable[[str], float]:
    """The fast way to read a cell. It raises `ValueError` on anything unusual."""
    return float if decimal == "." else lambda cell: float(cell.translate(SWAP_MARKS))


def parse(cell: str, decimal: str) -> float | None:
    """The value of a cell under a decimal mark, or `None` if it has none."""
    text = cell.translate(_TYPOGRAPHY).strip()
    if grouped := _GROUPED[decimal].fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return plain_parser(decimal)(text)
    except ValueError:
        return None


def marks_that_fit(cell: str) -> list[str]:
    return [mark for mark in OTHER_MARK if parse(cell, mark) is not None]
