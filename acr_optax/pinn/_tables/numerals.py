"""Numbers as people write them: either decimal mark, grouped digits, Fortran's exponents."""

import re

OTHER_MARK = {".": ",", ",": "."}

_TYPOGRAPHY = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{FULLWIDTH FULL STOP}": ".",
        "\N{FULLWIDTH HYPHEN-MINUS}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{THIN SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    }
)
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} '])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in OTHER_MARK.items()
}
SWAP_MARKS = str.maketrans(",.", ".,")


def parse(cell: str, decimal: str) -> float | None:
    """The value of a cell under a decimal mark, or `None` if it has none."""
    text = (cell if cell.isascii() else cell.translate(_TYPOGRAPHY)).strip()  # translating is slow
    if grouped := _GROUPED[decimal].fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.lower().replace("d", "e")
    try:
        return float(text if decimal == "." else text.translate(SWAP_MARKS))
    except ValueError:
        return None


def marks_that_fit(cell: str) -> list[str]:
    return [mark for mark in OTHER_MARK if parse(cell, mark) is not None]
