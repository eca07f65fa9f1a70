"""The Gauss-Newton finish: its settings."""

import dataclasses

from acr_optax.pinn._core import checks


@dataclasses.dataclass(frozen=True, kw_only=True)
class GaussNewton:
    """A finish by damped Gauss-Newton in float64, for networks of a few thousand parameters.

    The result is the best iterate on points that it never trains on, so it is no worse than its
    start there.

    Attributes:
        steps: Iterations, for each block of time.
        batch_size: Points an iteration inside the domain; see `Term`. Twice the number of
            parameters is a good choice.
        patience: Stops early after this many iterations without a new best.
    """

    steps: int = 200
    batch_size: int = 4096
    patience: int = 100

    def __post_init__(self) -> None:
        checks.whole("polish.steps", self.steps)
        checks.whole("polish.batch_size", self.batch_size, most=2**24)
        checks.whole("polish.patience", self.patience)
