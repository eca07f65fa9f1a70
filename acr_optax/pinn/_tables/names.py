"""Finds the columns that are wanted among those that a source has."""

import datetime
import itertools
import re
import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_UNIT = re.compile(r"(?<=\S)\s?(\[[^][]*\]|\([^()]*\))$")
_NOT_A_UNIT = re.compile(r"[(\[].*\b(err(or)?|std|stdev|sd|sigma|unc(ertainty)?)\b", re.IGNORECASE)


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _bare(name: str) -> str:
    return _UNIT.sub("", _tidy(name))


def match_names(
    names: Sequence[str], headers: Sequence[str], *, strict: bool = True
) -> dict[str, int]:
    """The position of each name that the headers have, ignoring case, padding and units.

    A name that fits two headers equally well is an error if `strict`, and else takes the first.
    """
    found: dict[str, int] = {}
    # From strict to lenient, so that `t [s]` is the time and `T [K]` the temperature.
    for case, spell in itertools.product((str, str.casefold), (_tidy, _bare)):
        free: dict[str, list[int]] = {}
        for position, header in enumerate(headers):
            if position not in found.values():
                free.setdefault(case(spell(header)), []).append(position)
        for name in names:
            matches = [] if name in found else free.pop(case(_tidy(name)), [])
            if strict and len(matches) > 1:
                raise ValueError(
                    f"The columns {quoted([headers[match] for match in matches])} could each be "
                    f"{name!r}. Rename all but one, or choose with columns=."
                )
            if matches:
                found[name] = matches[0]
    spare = [header for position, header in enumerate(headers) if position not in found.values()]
    for name, position in found.items() if strict else ():
        _check_guess(name, _tidy(headers[position]), spare)
    return {name: found[name] for name in names if name in found}


def _check_guess(name: str, header: str, spare: Sequence[str]) -> None:
    """A loose match must not take an error bar for a value, or a temperature for the time."""
    is_other_letter = len(name) == 1 and header[0] != _tidy(name)[0]
    is_spread = header != _tidy(name) and _NOT_A_UNIT.search(header)
    if is_spread or (is_other_letter and spare):
        raise ValueError(
            f"The column {quoted(header)} may not be {name!r}; the others are {quoted(spare)}. "
            f"Rename the right one, or choose it with columns={{{name!r}: ...}} of Data, or in "
            "its own spelling with coordinates= of Points."
        )


class ColumnRequest(NamedTuple):
    """The columns that a caller wants. `required=None` asks for all.

    Attributes:
        gaps: The columns in which a value may be missing, and is then NaN.
        spans: The range of each coordinate in the problem, which its precision must resolve.
        origin: The date or the clock time at which `t` is 0.
    """

    required: tuple[str, ...] | None
    optional: tuple[str, ...]
    renames: Mapping[str, str]
    gaps: tuple[str, ...] = ()
    spans: Mapping[str, float] = {}
    origin: datetime.datetime | datetime.timedelta | None = None

    def is_coordinate(self, name: str) -> bool:
        return self.required is None or name in self.required or name in self.spans

    def advice_on_gaps(self, name: str) -> str:
        if self.is_coordinate(name):
            return f"{name!r} is a coordinate, and only readings may have gaps."
        return "For readings that a log lacks, pass gaps=True to Data."

    @property
    def headers(self) -> dict[str, str]:
        """The header to look for, by name."""
        names = (*(self.required or ()), *self.optional, *self.renames)
        return {name: self.renames.get(name, name) for name in names}

    def locate(self, headers: Sequence[str], numeric: Sequence[bool]) -> dict[str, int]:
        """The position of each wanted column. "All columns" means all that are `numeric`."""
        # A header that was given to one name is no longer there for the name that it spells.
        wanted = {
            name: header
            for name, header in self.headers.items()
            if name in self.renames or header not in self.renames.values()
        }
        matches = match_names(list(wanted.values()), headers)
        found = {name: matches[header] for name, header in wanted.items() if header in matches}
        stamped = [name for name in headers if " @ " in name and name not in wanted.values()]
        absent = [name for name in wanted if name not in found]
        if stamped and match_names(absent, re.split(" @ |=", " @ ".join(stamped)), strict=False):
            raise ValueError(
                f"It has a column for each time or case, {quoted(stamped)}. Give one row for each "
                "point and time, or arrays: Data(t=[0.5, 1], x=table[:, 0], T=table[:, 1:])."
            )
        for name in (*(self.required or ()), *self.renames):
            if name not in found:
                raise ValueError(
                    f"There is no column {self.headers[name]!r} among {quoted(headers)}. "
                    f"Rename a column, or pass columns={{{name!r}: ...}}."
                )
        if self.required is None:
            named = {position: name for name, position in found.items()}
            kept = [p for p, header in enumerate(headers) if p in named or (numeric[p] and header)]
            found = {named.get(position, headers[position]): position for position in kept}
            if len(found) < len(kept):
                raise ValueError(f"A name is used twice in {quoted(headers)}. Rename a column.")
        if not found:
            raise ValueError(f"None of the columns {quoted(headers)} holds numbers to read.")
        return found


def quoted(text: str | Sequence[str]) -> str:
    """A user's text for a message: escaped, and cut short if it is long."""
    brief = reprlib.Repr()
    brief.maxstring = 60
    brief.maxlist = 20
    return brief.repr(text if isinstance(text, str) else list(text))
