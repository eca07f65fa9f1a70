"""The options of `train`. They are also the keys of a config, under the same names."""

import dataclasses

from acr_optax.pinn._core import checks
from acr_optax.pinn._core.checks import Choice
from acr_optax.pinn._loss.weighting import BALANCES, Magni
from acr_optax.pinn._methods.gauss_newton import MAX_BATCH, GaussNewton

SAMPLINGS = ("adaptive", "residual", "uniform", "fixed")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """See `train`."""

    steps: int
    batch_size: int = 1024
    seed: int = 0
    seeds: int = 1
    sampling: Choice = "adaptive"
    balance: Choice | None = None
    balance_every: int = 1000
    causal: float | None = None
    causal_blocks: int = 32
    pseudo_time: bool = False
    weighting: Magni | None = None
    march: int = 1
    march_weight: float = 100.0
    warm_start: bool | None = None
    polish: GaussNewton | None = None
    units: Choice | None = None
    log_every: int = 100
    checkpoint_every: int = 5000

    def __post_init__(self) -> None:
        for name in ("steps", "balance_every", "log_every", "checkpoint_every"):
            checks.whole(name, getattr(self, name))
        checks.whole("batch_size", self.batch_size, most=MAX_BATCH)
        checks.whole("seeds", self.seeds, most=4096)
        checks.whole("seed", self.seed, least=0, most=2**31 - self.seeds)
        checks.whole("march", self.march, most=256)
        checks.whole("causal_blocks", self.causal_blocks, most=4096)
        for name in ("pseudo_time", "warm_start"):
            if not isinstance(getattr(self, name), bool | None):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}")
        checks.positive("march_weight", self.march_weight)
        checks.one_of("sampling", self.sampling, SAMPLINGS)
        if self.units is not None:
            checks.one_of("units", self.units, ["auto"])
        if self.balance is not None:
            checks.one_of("balance", self.balance, BALANCES)
        if not isinstance(self.weighting, Magni | None):
            raise TypeError(f"weighting must be a pinn.Magni, got {self.weighting!r}")
        if not isinstance(self.polish, GaussNewton | None):
            raise TypeError(f"polish must be a pinn.GaussNewton, got {self.polish!r}")
        if self.weighting and self.march > 1:
            raise ValueError("weighting compares parts of one run, so it needs march=1")
        if self.causal is not None:
            checks.positive("causal", self.causal)
