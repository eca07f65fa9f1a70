"""What shooting varies: all experiments' unknowns, and the coefficients of laws and controls."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike

from acr_optax.pinn._methods.spectral.bases import DECAY
from acr_optax.pinn._methods.spectral.system import NEAR_ZERO
from acr_optax.pinn._model.laws import LAW_SIZE, law_basis
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.notation import coefficients_of, is_coefficient
from acr_optax.pinn._model.problem import Problem

_MOST_FACTOR = 8.0  # by which one step changes a constant


class Parameters:
    """Unknowns and laws of one name are shared, and a control is its experiment's own.

    As the columns of a fit, a law's coefficients are the modes of a field that no term has.

    Attributes:
        layout: Its `guesses` name the parameters, and its `fields` those of all experiments.
        places: For each experiment, which of the parameters its unknowns are.
        prefixes: For each experiment, what the names of its own fields and controls begin with.
        groups: A number for each, which the coefficients of one law or control share.
    """

    def __init__(self, problems: Sequence[Problem]) -> None:
        guesses: dict[str, float] = {}
        bounds: dict[str, tuple[float, float]] = {}
        fields = {}
        names_by_problem = []
        self.laws: dict[str, Sequence[float]] = {}
        self._controls = {}
        self.unguessed_laws = sorted(
            {name for problem in problems for name in problem.unguessed_laws}
        )
        self.prefixes = (
            [f"experiment {number + 1}: " for number in range(len(problems))]
            if problems[1:]
            else [""]
        )
        for prefix, problem in zip(self.prefixes, problems, strict=True):
            fields |= {prefix + name: axes for name, axes in problem.fields.items()}
            names = {name: name for name in problem.unknowns}
            limits = dict(problem.bounds)
            for control in problem.controls:
                names |= {name: prefix + name for name in control.coefficients}
                self._controls[names[control.coefficients[0]]] = control
                if control.is_bounded:
                    limits |= dict.fromkeys(control.coefficients, limits[control.field])
            _share("range", self.laws, problem.notation.laws)
            _share(
                "bounds", bounds, {names[name]: limits[name] for name in limits if name in names}
            )
            for name, guess in problem.unknowns.items():
                guesses.setdefault(names[name], guess)
            names_by_problem.append(list(names.values()))
        for name in self.laws.keys() & guesses.keys():
            raise ValueError(f"{name} is a law in one experiment and a constant in another")

        self.names = names = list(guesses)
        self.layout = Layout({}, (), fields, guesses)
        self.places = [np.array([*map(names.index, used)], int) for used in names_by_problem]
        self.low, self.high = np.transpose([bounds.get(name, (-np.inf, np.inf)) for name in names])
        self.first = self.clipped(list(guesses.values()))
        self.is_constant = ~np.array([is_coefficient(name) for name in names])
        self.groups = np.unique([name.partition("[")[0] for name in names], return_inverse=True)[1]
        self.unknowns = slice(0, len(names))
        self.owners = np.full(len(names), -1)
        self.smoothness = np.zeros(len(names))
        for number, name in enumerate(self.laws):
            self.owners[self.of_law(name)] = number
            self.smoothness[self.of_law(name)] = DECAY ** np.arange(LAW_SIZE)

    @property
    def has_controls(self) -> bool:
        return bool(self._controls)

    def clipped(self, vector: ArrayLike) -> np.ndarray:
        return np.clip(vector, self.low, self.high)

    def sizes(self, vector: np.ndarray) -> np.ndarray:
        """For each parameter, the largest of its group."""
        largest = np.zeros(len(vector))
        np.maximum.at(largest, self.groups, abs(vector))
        return largest[self.groups]

    def constants(self, vector: np.ndarray) -> dict[str, float]:
        return dict(itertools.compress(zip(self.names, vector, strict=True), self.is_constant))

    def on_bounds(self, vector: np.ndarray) -> list[str]:
        """The constants that are."""
        is_on = np.isclose([self.low, self.high], vector, 1e-9, 0).any(0)
        return list(itertools.compress(self.names, self.is_constant & is_on))

    def of_law(self, name: str) -> list[int]:
        return list(map(self.names.index, coefficients_of(name)))

    def law_values(self, vector: np.ndarray, count: int) -> list[np.ndarray]:
        """Of each law, at so many places over its range."""
        return [
            law_basis(ends, np.linspace(ends[0], ends[1], count)) @ vector[self.of_law(name)]
            for name, ends in self.laws.items()
        ]

    @functools.cache  # noqa: B019
    def shapes(self, level: int) -> np.ndarray:
        """Columns: the changes that are open, with the controls at a level of resolution."""
        blocks = []
        while (start := sum(map(len, blocks))) < len(self.names):
            control = self._controls.get(self.names[start])
            blocks.append(control.shapes(level) if control else np.eye(1))
        return scipy.linalg.block_diag(*blocks)

    def room(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far one step may lower and raise each. A constant nears zero before it turns."""
        is_far = self.is_constant & (abs(vector) > NEAR_ZERO * abs(self.first)) & (self.first != 0)
        low, high = np.sort([vector / _MOST_FACTOR, vector * _MOST_FACTOR], axis=0)
        low = np.maximum(self.low, np.where(is_far, low, -np.inf))
        high = np.minimum(self.high, np.where(is_far, high, np.inf))
        return low - vector, high - vector


def _share(what: str, known: dict, stated: Mapping) -> None:
    for name, ends in stated.items():
        if tuple(known.setdefault(name, ends)) != tuple(ends):
            raise ValueError(
                f"the experiments share {name}, and give it the {what} {known[name]} and {ends}"
            )
