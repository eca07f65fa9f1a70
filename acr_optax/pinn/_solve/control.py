"""Chooses the modes and the block of time for each try, as an ODE solver chooses order and step."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from acr_optax.pinn._loss.blocks import Window
from acr_optax.pinn._methods.least_squares import Fit, norm
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._solve.basis import Basis
from acr_optax.pinn._solve.verdict import Finding

ROUGH = 1e-3  # the largest weighted residual that counts as a solution
_FIRST_DEGREES, _TIME_DEGREES = (20, 14, 10, 6), (24, 12, 12, 8)  # by the number of coordinates
_MOST_MODES, _MOST_IN_A_BLOCK, _MOST_WHEN_ROUGH, _MOST_DEGREE = 5000, 3500, 1000, 1000
_MOST_WHEN_BRIEF = (400, 1200, 1500)  # by the number of coordinates
_ROUNDING = 1e-11


@dataclasses.dataclass
class Control:
    """What to try next. All but the layout are plain values, for a checkpoint.

    Attributes:
        time: The axis of time, if the problem is solved block by block.
        goal: The weighted residual that a block must reach.
        share: Of all time, for the next block.
        tried: The residuals of the tries on this block.
        is_rough: Whether the tolerance is lost already, so that the rest should be cheap.
        is_brief: Whether cells can take over, which are quicker than many modes.
        suits_waves: Whether many modes are quicker all the same.
    """

    layout: Layout
    time: int | None
    goal: float
    degrees: Sequence[int] = ()
    share: float = 1.0
    tried: Sequence[float] = ()
    is_rough: bool = False
    is_brief: bool = False
    suits_waves: bool = False

    @property
    def basis(self) -> Basis:
        count = len(self.layout.bounds)
        first = np.where(self.is_space, _FIRST_DEGREES[count - 1], _TIME_DEGREES[count - 1])
        return Basis(self.layout, tuple(self.degrees or first.tolist()), self.time)

    @property
    def is_space(self) -> np.ndarray:
        return np.arange(len(self.layout.bounds)) != self.time

    @property
    def length(self) -> float:
        return self.share * self._span

    def window(self, start: float, end: float) -> Window:
        """The next block, which neither passes `end` nor leaves a sliver before it."""
        parts = math.ceil((end - start) / self.length / 1.05)
        return start, end if parts <= 1 else start + (end - start) / parts

    def afresh(self, goal: float, share: float) -> "Control":
        """For another pass, which starts with the modes that this one has come to."""
        return dataclasses.replace(self, goal=goal, share=share, tried=(), is_rough=False)

    def is_stalled(self, residual: float) -> bool:
        return bool(self.tried) and residual > max(self.goal, self.tried[-1] / 2)

    def refine(
        self, fit: Fit, tails: np.ndarray, residual: float, has_breakpoints: bool
    ) -> Finding | None:
        """Sets up a better try on the whole domain, or says why there is none."""
        is_smooth = self._note(fit, tails)
        if not np.isfinite(fit.residual):
            return Finding.NOT_FINITE
        if is_smooth and self._grow_waves():
            return None
        if is_smooth and len(self.tried) > 1:
            return Finding.NO_SOLUTION
        if residual < _ROUNDING:
            return Finding.SENSITIVE
        # Cells are cut at breakpoints. A fit loses its error bars there, so it goes only if lost.
        if has_breakpoints and self._is_slow and (self.is_brief or residual > 1):
            return Finding.UNRESOLVED
        return None if self._grow_for(_shares(tails, residual)) else Finding.UNRESOLVED

    def refine_block(
        self, fit: Fit, tails: np.ndarray, residual: float, window: Window, may_shorten: bool
    ) -> Finding | None:
        """Sets up a better try on a block, or says why there is none."""
        is_smooth, shares = self._note(fit, tails), _shares(tails, residual)
        if residual < _ROUNDING:
            return Finding.SENSITIVE
        if is_smooth and self._grow_waves():
            return None
        is_lost, is_ode = is_smooth or not fit.converged, len(tails) == 1
        has_grown = not is_lost and self._grow_for(shares)
        share, of_time = np.ptp(window) / self._span, shares[self.time] / shares.max()
        is_too_long = is_lost or of_time >= (0.1 if has_grown else 1)
        lacks_modes = not has_grown and shares[self.is_space].max(initial=0) > self.goal
        may_shorten &= not (self.is_brief and lacks_modes and len(self.tried) > 3)
        if is_too_long and may_shorten and share > (1e-11 if is_ode else 1e-5):
            self.share = float(
                share * (0.2 if is_lost else np.clip(self._stretch(shares), 0.15, 0.7))
            )
            return None
        if has_grown:
            return None
        if window[0] == self._times[0] and (is_smooth or not np.isfinite(fit.residual)):
            return Finding.NO_SOLUTION if is_smooth else Finding.NOT_FINITE
        is_hopeless = fit.residual > ROUGH and (is_ode or (is_lost and not self.is_brief))
        return Finding.ENDS_EARLY if is_hopeless else Finding.UNRESOLVED

    def shorten(self, window: Window) -> None:
        self.share, self.tried = float(np.ptp(window) / self._span / 5), ()

    def move_on(self, tails: np.ndarray, residual: float, window: Window, is_cut: bool) -> None:
        """Sets up the block after one that is done. One that a breakpoint cut short says little."""
        shares = _shares(tails, residual)
        least = min(1.1 * self.share, 1) if is_cut and self._stretch(shares) > 1.5 else 0
        share = float(np.ptp(window) / self._span * np.clip(self._stretch(shares), 0.7, 3))
        self.share = max(share, least)
        basis = self.basis.scaled(np.where(self.is_space & (shares < 1e-4 * self.goal), 0.85, 1))
        while self.is_rough and basis.count() > _MOST_WHEN_ROUGH:
            smaller = basis.scaled(np.where(self.is_space, 0.8, 1))
            if smaller == basis:
                break
            basis = smaller
        self.degrees, self.tried = basis.degrees, ()

    def give_up_on(self, goal: float) -> None:
        """Later blocks need not be far better than one that missed."""
        self.is_rough |= goal > 30 * self.goal
        self.goal = max(self.goal, goal)

    def grow(self, axes: np.ndarray, factor: float = 1.4) -> bool:
        """Raises some degrees, by less than `factor` if the modes would be too many."""
        most = _MOST_MODES if self.time is None else _MOST_IN_A_BLOCK
        if self.is_brief and not self.suits_waves and (len(axes) < 3 or self._is_slow):
            most = _MOST_WHEN_BRIEF[len(axes) - 1]
        most = (self.time is not None) * _MOST_WHEN_ROUGH if self.is_rough else most
        for smaller in (factor, 1.25, 1.12):
            finer = self.basis.scaled(np.where(axes & self.is_space, smaller, 1))
            if finer != self.basis and finer.count() <= most and max(finer.degrees) <= _MOST_DEGREE:
                self.degrees = finer.degrees
                return True
        return False

    def _grow_for(self, shares: np.ndarray) -> bool:
        is_near = shares.max() < 30 * self.goal
        return self.grow(shares >= 0.1 * shares.max(), 1.25 if is_near else 1.4)

    def _grow_waves(self) -> bool:
        """A missing wave leaves no trace in the others, so fields that lack it look smooth."""
        return self.grow(np.isin(self.layout.coordinates, list(self.layout.periodic)), 2)

    def _note(self, fit: Fit, tails: np.ndarray) -> bool:
        """Records a miss, and tells whether the fields are too smooth to lack modes."""
        self.tried = [*self.tried, min(fit.residual, 1e300)]
        is_level = len(self.tried) > 2 and np.ptp(self.tried[-3:]) < 0.02 * fit.residual
        is_smooth = norm(tails) < (0.2 if is_level else 1e-3) * fit.residual
        is_final = fit.converged and not (fit.misfit and len(self.tried) < 3)
        return bool(is_smooth and is_final and fit.residual > max(self.goal, 1e-9))

    def _stretch(self, shares: np.ndarray) -> float:
        """The factor on a block's length after which time would add little to its residual."""
        assert self.time is not None
        allowed = 0.1 * max(self.goal, 3 * shares[self.is_space].max(initial=0))
        return (allowed / max(shares[self.time], 1e-300)) ** (
            1 / (self.basis.degrees[self.time] - 1)
        )

    @property
    def _is_slow(self) -> bool:
        return len(self.tried) > 1 and self.tried[-1] > self.tried[-2] / 5

    @property
    def _times(self) -> Window:
        return self.layout.bounds["t"]

    @property
    def _span(self) -> float:
        return self._times[1] - self._times[0]


def _shares(tails: np.ndarray, residual: float) -> np.ndarray:
    """The last degrees say how the axes share the residual, but overstate it."""
    residual = min(residual, 1e300)
    return np.nan_to_num(tails / norm(tails) * residual, nan=residual) + 1e-300
