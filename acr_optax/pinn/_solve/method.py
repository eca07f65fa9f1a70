"""What the driver asks of a method, and the work that it allows."""

import dataclasses
from typing import Any, Protocol

import numpy as np

from acr_optax.pinn._solve.verdict import Answer


@dataclasses.dataclass
class Budget:
    """What is left of `max_seconds`, by counted work and not by the clock.

    Attributes:
        whole: The budget that this is a part of, which pays for its work too.
    """

    left: float
    whole: "Budget | None" = None

    def part(self, most: float) -> "Budget":
        return Budget(min(most, self.left), self)

    def spend(self, work: float) -> None:
        self.left -= work
        if self.whole:
            self.whole.spend(work)


class Method(Protocol):
    """One way to solve.

    Attributes:
        status: What it last did, and the weighted residual that it reached.
        must_finish: Whether its first answer is worth waiting for, after time has run out.
    """

    status: tuple[str, float] = "", np.inf
    must_finish: bool = False

    @property
    def is_over(self) -> bool:
        """Whether `advance` has nothing more to do."""
        ...

    def advance(self) -> Answer | None:
        """Does a few seconds of work. Gives an answer, if it has one for the whole domain."""
        ...

    def answer(self) -> Answer | None:
        """What it has now, even if that covers only a part of time."""
        ...

    def tighten(self, best: Answer | None) -> bool:
        """Sets up more work, if that may help."""
        return False

    def hurry(self) -> None:
        """Asks for an answer soon, however rough."""

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]: ...

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None: ...
