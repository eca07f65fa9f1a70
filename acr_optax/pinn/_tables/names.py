"""Finds the columns that are wanted among those that a source has."""

import re
import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_UNIT = re.compile(r"(?<=\S)\s?(\[[^][]*\]|\([^()]*\))$")


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _bare(name: str) -> str:
    return _UNIT.sub("", _tidy(name))


# From strict to lenient, so that `t [s]` is the time and `T [K]` the temperature.
_SPELLINGS = (
    (_tidy, _tidy),
    (_tidy, _bare),
    (lambda name: _tidy(name).casefold(), lambda header: _tidy(header).casefold()),
    (lambda name: _tidy(name).casefold(), lambda header: _bare(header).casefold()),
)


def match_names(
    names: Sequence[str], headers: Sequence[str], *, strict: bool = True
) -> dict[str, int]:
    """The position of each name that the headers have, ignoring case, padding and units.

    A name that fits two headers equally well is an error if `strict`, and else takes the first.
    """
    found: dict[str, int] = {}
    for spell_name, spell_header in _SPELLINGS:
        free: dict[str, list[int]] = {}
        taken = set(found.values())
        for position, header in enumerate(headers):
            if position not in taken:
                free.setdefault(spell_header(header), []).append(position)
        for name in names:
            matches = [] if name in found else free.pop(spell_name(name), [])
            if strict and len(matches) > 1:
                raise ValueError(
                    f"The columns {quoted([headers[match] for match in matches])} could each be "
                    f"{name!r}. Rename all but one, or choose with columns=."
                )
            if matches:
                found[name] = matches[0]
    return {name: found[name] for name in names if name in found}


class Request(NamedTuple):
    """The columns that a caller wants. `required=None` asks for all."""

    required: tuple[str, ...] | None
    optional: tuple[str, ...]
    renames: Mapping[str, str]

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
    brief.maxstring, brief.maxlist = 60, 20
    return brief.repr(text if isinstance(text, str) else list(text))
