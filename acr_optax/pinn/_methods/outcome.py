"""Why a stage stopped."""

import enum
from typing import NamedTuple


class Ending(enum.Enum):
    NONE = "it took the steps that were asked for"
    STALLED = "its loss on held-out points did not fall for {steps} iterations"
    MET_NAN = "term {term!r} was NaN or infinite at its step {steps}, so the best before is kept"
    DIVERGED = "term {term!r} became NaN or infinite at step {steps}"


class Outcome(NamedTuple):
    ending: Ending = Ending.NONE
    steps: int = 0
    term: str = ""
    member: int = 0

    def __str__(self) -> str:
        return self.ending.value.format(**self._asdict())
