"""Reads the rows of a text table, without holding its text in memory."""

import array
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TextIO

import numpy as np

from acr_optax.pinn._tables.layout import HEAD_LINES, Layout, find_layout, is_units_row, rows
from acr_optax.pinn._tables.limits import check_rows
from acr_optax.pinn._tables.names import GAPS_ADVICE, Request, quoted
from acr_optax.pinn._tables.numerals import OTHER_MARK, SWAP_MARKS, marks_that_fit, parse

_GAP = re.compile(r"|-+|[+-]?nan|n/?a|null|none|#(N/A|N/D|NV)", re.IGNORECASE)


def read_text(path: Path, request: Request, decimal: str | None) -> dict[str, np.ndarray]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = list(itertools.islice(file, HEAD_LINES))
            layout = find_layout(head, request)
            positions = request.locate(layout.headers, layout.numeric)
            check_rows(len(head) - layout.line + sum(1 for _ in file))  # before the slow parsing
            if not any(_body(file, layout)):
                raise ValueError(f"There are no rows below the header on line {layout.line}.")
            decimal = decimal or _decimal_mark(file, layout, positions)
            table = _plain_values(file, layout, positions, decimal)
            if table is None:
                may_lack = {own for name, own in positions.items() if name in request.gaps}
                table = _values(file, layout, positions, decimal, may_lack)
    except UnicodeDecodeError:
        raise ValueError("It is not UTF-8 text. Save it as CSV in UTF-8.") from None
    return {name: column.copy() for name, column in zip(positions, table.T, strict=True)}


def _body(file: TextIO, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    file.seek(0)
    lines, width = itertools.islice(file, layout.line, None), len(layout.headers)
    body = rows(lines, layout.separator, layout.line + 1, width)
    first = [row for row in itertools.islice(body, 1) if not is_units_row(row[1])]
    # Files that were joined end to end repeat their header.
    rest = (row for row in body if [cell.strip() for cell in row[1][:width]] != layout.headers)
    return itertools.chain(first, rest)


def _decimal_mark(file: TextIO, layout: Layout, positions: Mapping[str, int]) -> str:
    """The mark of the first value that can be read in one way only."""
    doubt = None
    for line, cells in _body(file, layout):
        for cell in (cells[position] for position in positions.values() if position < len(cells)):
            if "," not in cell and "." not in cell:
                continue
            marks = marks_that_fit(cell)
            if len(marks) == 1:
                return marks[0]
            # Only the locales that separate by semicolons write a thousand as 1.000.
            if marks and not doubt and ("," in cell or layout.separator == ";"):
                doubt = ValueError(
                    f"Line {line} has {quoted(cell)}, which is {parse(cell, '.')} with "
                    f"decimal='.' and {parse(cell, ',')} with decimal=','. Pass one of the two."
                )
    if doubt:
        raise doubt
    return "."


def _plain_values(
    file: TextIO, layout: Layout, positions: Mapping[str, int], decimal: str
) -> np.ndarray | None:
    """NumPy's reader is several times as fast, but takes only a full table of plain numbers."""
    file.seek(0)
    lines = itertools.islice(file, layout.line, None)
    if decimal == ",":
        lines = (line.translate(SWAP_MARKS) for line in lines)
    try:
        table = np.loadtxt(
            lines, delimiter=layout.separator.strip(" ") or None, comments=None, ndmin=2
        )
    except ValueError:
        return None
    if table.shape[1] != len(layout.headers) or not np.isfinite(table).all():
        return None
    return table[:, list(positions.values())]


def _values(
    file: TextIO, layout: Layout, positions: Mapping[str, int], decimal: str, may_lack: set[int]
) -> np.ndarray:
    values = array.array("d")
    wanted = list(positions.values())
    for line, cells in _body(file, layout):
        if layout.numeric[0] and cells[0].startswith("#"):
            # Among numbers, `#3` is a row that was commented out, unless they may be mere labels.
            if 0 in wanted and marks_that_fit(cells[0].lstrip("#")):
                continue
            _row(line, cells, layout, [0], decimal)
        values.extend(_row(line, cells, layout, wanted, decimal, may_lack))
    return np.frombuffer(values).reshape(-1, len(wanted))


def _row(
    line: int,
    cells: list[str],
    layout: Layout,
    wanted: list[int],
    decimal: str,
    may_lack: Collection[int] = (),
) -> list[float]:
    """Reads a row, or says what is wrong with it."""
    width = len(layout.headers)
    # Between spaces, a gap in one column would move all those after it.
    if "".join(cells[width:]).strip() or (len(cells) < width and layout.separator == " "):
        raise ValueError(
            f"Line {line} has {len(cells)} values, {quoted(cells)}, under a header of {width}. "
            "Give each column one name and one value; decimal commas need ';' between columns."
        )
    row = []
    for position in wanted:
        cell = cells[position].strip() if position < len(cells) else ""
        value = parse(cell, decimal)
        if position in may_lack and _GAP.fullmatch(cell):
            value = math.nan
        elif value is None or not math.isfinite(value):
            advice = "Put a finite number there, or delete the row."
            if _GAP.fullmatch(cell):
                advice += f" {GAPS_ADVICE}"
            if value is None and parse(cell, OTHER_MARK[decimal]) is not None:
                advice = f"The decimal mark was taken as {decimal!r}: use one mark throughout."
            raise ValueError(
                f"Line {line} has {quoted(cell) if cell else 'no value'} in the column "
                f"{quoted(layout.headers[position])}. {advice}"
            )
        row.append(value)
    return row
