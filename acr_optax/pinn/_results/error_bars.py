"""A fit's band: how far the fields move when the parameters do by their standard deviations."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from acr_optax.pinn._model.notation import constants
from acr_optax.pinn._results.export import ExportedSolution
from acr_optax.pinn._results.solution import Solution

IN_CHECKPOINT = "account-"  # before the name of each array of a fit's report
DEVIATIONS = "deviations"
EXPORT = "uncertainty.jaxexport"
_SHARE = 1e-3  # of a deviation, over which the fields are linear and rounding is still small
_CHUNK = 2**14  # points at a time, since each has values for every deviation


def band_of(solution: Solution, deviations: np.ndarray) -> Solution:
    """The fit as the first member, and then one for each row of independent `deviations`."""
    (block,) = solution.blocks
    leaves, structure = jax.tree.flatten(block.params)
    moves = np.pad(_SHARE * deviations, [(1, 0), (0, 0)])
    parts = np.split(moves, np.cumsum([leaf.size for leaf in leaves]), axis=1)
    moved = [a + b.reshape(-1, *a.shape[1:]) for a, b in zip(leaves, parts, strict=False)]
    return solution.with_blocks([block._replace(params=structure.unflatten(moved))])


def widths(band: Solution | ExportedSolution, points: np.ndarray) -> np.ndarray:
    """The standard deviations, with the axes (point, field)."""

    def of(chunk: np.ndarray) -> np.ndarray:
        fields = band.fields(chunk)
        return np.linalg.norm(fields[1:] - fields[0], axis=0) / _SHARE

    return np.concatenate(list(map(of, np.array_split(points, len(points) // _CHUNK + 1))))


def standard_errors(summary: Mapping[str, Any]) -> dict[str, float] | None:
    """JSON has no NaN, so the summary has `None` in its place."""
    if (errors := summary.get("standard_errors")) is None:
        return None
    return {name: math.nan if error is None else error for name, error in constants(errors).items()}


def correlations(summary: Mapping[str, Any]) -> dict[tuple[str, str], float] | None:
    if (rows := summary.get("correlations")) is None:
        return None
    pairs = itertools.product(constants(summary["standard_errors"]), repeat=2)
    return {(a, b): rows.get(a, {}).get(b, math.nan) for a, b in pairs}


def covariance(summary: Mapping[str, Any], names: Sequence[str]) -> np.ndarray:
    rows = summary.get("correlations") or {}
    if not set(names) <= set(rows):
        raise ValueError("this run has no error bars for that law; its message says why not")
    errors = [summary["standard_errors"][name] for name in names]
    return np.outer(errors, errors) * [[rows[a][b] for b in names] for a in names]
