"""Dates and clock times, as seconds."""

import contextlib
import datetime
import re
from collections.abc import Hashable
from typing import Any, TypeAlias

from acr_optax.pinn._tables.names import quoted

TIME = "t"
FORMS = "Write all times alike: as numbers, as hh:mm:ss, or as dates like 2024-05-17 09:30:00."

Moment: TypeAlias = datetime.datetime | datetime.timedelta

_CLOCK = re.compile(r"(\d{1,6}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_DATE = re.compile(r"\d{4}(-|\d{4}T)")  # `fromisoformat` would take a number of 8 digits too
_HALF_A_DAY = 12 * 3600


def moment_of(text: str) -> Moment | None:
    """An ISO date, or a clock time as the time since midnight. Its hours may go past 24."""
    text = text.strip()
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups())
        return datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds)
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text) if _DATE.match(text) else None


def origin_of(origin: Any) -> Moment:
    if (moment := moment_of(str(origin))) is None:
        raise ValueError(
            f"origin must be a date or a clock time, as in '2024-05-17 09:30:00', got {origin!r}."
        )
    return moment


class Clock:
    """Turns the entries of one column into seconds from `origin`, in the order of their rows."""

    def __init__(self, origin: Moment | None) -> None:
        self._origin = origin
        self._first: float | None = None
        self._latest: dict[Hashable, float] = {}

    def seconds(self, text: str, place: Hashable = None) -> float:
        """`place` stands for the row's other coordinates."""
        moment = moment_of(text)
        if moment is None:
            raise ValueError(FORMS if self._origin is None else f"origin= needs times. {FORMS}")
        origin: Any = datetime.timedelta() if self._origin is None else self._origin
        if _kind(moment) != _kind(origin):
            raise ValueError(
                f"It is {_kind(moment)}, so say when {TIME} is 0 in the same form, as in "
                f"origin={quoted(text)}."
            )
        elapsed: Any = moment - origin
        seconds = elapsed.total_seconds()
        if isinstance(moment, datetime.timedelta):
            self._check_order(seconds, place)
        return seconds

    def _check_order(self, seconds: float, place: Hashable) -> None:
        """Without dates, a time that goes back may as well be of the next day."""
        if self._first is None:
            self._first = seconds
        if seconds < self._latest.get(place, self._first - _HALF_A_DAY):
            raise ValueError(
                "The clock goes back there. If a new day begins, write dates, or count the hours "
                "on past 24. If not, sort the rows by time."
            )
        self._latest[place] = seconds


def _kind(moment: Moment) -> str:
    if isinstance(moment, datetime.timedelta):
        return "a clock time"
    return "a date with a time zone" if moment.tzinfo else "a date"
