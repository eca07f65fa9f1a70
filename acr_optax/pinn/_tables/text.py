"""Reads the rows of a text table, without holding its text in memory."""

import array
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TextIO

import numpy as np

from acr_optax.pinn._tables.layout import HEAD_LINES, Layout, find_layout, is_units_row, rows
from acr_optax.pinn._tables.limits import check_rows
from acr_optax.pinn._tables.names import Request, quoted
from acr_optax.pinn._tables.numerals import (
    OTHER_MARK,
    SWAP_MARKS,
    marks_that_fit,
    parse,
    plain_parser,
)


def read_text(path: Path, request: Request, decimal: str | None) -> dict[str, np.ndarray]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            layout = find_layout(list(itertools.islice(file, HEAD_LINES)), request)
            positions = request.locate(layout.headers, layout.numeric)
            _check_length(file, layout)
            if not any(_body(file, layout)):
                raise ValueError(f"There are no rows below the header on line {layout.line}.")
            decimal = decimal or _decimal_mark(file, layout, positions)
            table = _plain_values(file, layout, positions, decimal)
            if table is None:
                table = _values(file, layout, positions, decimal)
    except UnicodeDecodeError:
        raise ValueError("It is not UTF-8 text. Save it as CSV in UTF-8.") from None
    return {name: column.copy() for name, column in zip(positions, table.T, strict=True)}


def _check_length(file: TextIO, layout: Layout) -> None:
    """Counting lines takes a hundredth of the time that parsing them does."""
    file.seek(0)
    lines = -layout.line
    while block := file.read(2**20):
        lines += block.count("\n")
        check_rows(lines)


def _body(file: TextIO, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    file.seek(0)
    body = rows(
        itertools.islice(file, layout.line, None),
        layout.separator,
        layout.line + 1,
        len(layout.headers),
    )
    first = [row for row in itertools.islice(body, 1) if not is_units_row(row[1])]
    # Files that were joined end to end repeat their header.
    return itertools.chain(first, (row for row in body if not _is_header(row[1], layout)))


def _is_header(cells: list[str], layout: Layout) -> bool:
    return [cell.strip() for cell in cells[: len(layout.headers)]] == layout.headers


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


def _values(file: TextIO, layout: Layout, positions: Mapping[str, int], decimal: str) -> np.ndarray:
    values = array.array("d")
    wanted, width, to_float = list(positions.values()), len(layout.headers), plain_parser(decimal)
    for line, cells in _body(file, layout):
        if layout.numeric[0] and cells[0].startswith("#"):
            # Among numbers, `#3` is a row that was commented out, unless they may be mere labels.
            if 0 in wanted and marks_that_fit(cells[0].lstrip("#")):
                continue
            _careful_row(line, cells, layout, [0], decimal)
        try:
            row = [to_float(cells[position]) for position in wanted]
        except (IndexError, ValueError):
            row = [math.nan]
        if len(cells) != width or not math.isfinite(sum(row)):
            row = _careful_row(line, cells, layout, wanted, decimal)
        values.extend(row)
    return np.frombuffer(values).reshape(-1, len(wanted))


def _careful_row(
    line: int, cells: list[str], layout: Layout, wanted: list[int], decimal: str
) -> list[float]:
    """Reads an unusual row, or says what is wrong with it."""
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
        if value is None or not math.isfinite(value):
            advice = "Put a finite number there, or delete the row."
            if value is None and parse(cell, OTHER_MARK[decimal]) is not None:
                advice = f"The decimal mark was taken as {decimal!r}: use one mark throughout."
            raise ValueError(
                f"Line {line} has {quoted(cell) if cell else 'no value'} in the column "
                f"{quoted(layout.headers[position])}. {advice}"
            )
        row.append(value)
    return row
