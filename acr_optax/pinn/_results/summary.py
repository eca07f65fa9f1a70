"""The entries of `summary.json` that every driver gives."""

import importlib.metadata
from typing import Any

import jax
import numpy as np

from acr_optax.pinn._model.notation import constants
from acr_optax.pinn._results.scoring import Scorer
from acr_optax.pinn._results.solution import Solution

_PACKAGES = ("acr-optax", "jax", "optax", "flax", "orbax-checkpoint")


def of_solution(solution: Solution, scorer: Scorer | None, seeds: np.ndarray) -> dict[str, Any]:
    errors = scorer.error(solution) if scorer else None
    by_block = [solution.layout.unknowns(block) for block in solution.blocks]
    unknowns = by_block[-1]
    means = [{name: float(each[name].mean()) for name in constants(each)} for each in by_block]
    summary = {
        "relative_l2": None if errors is None else float(errors.mean()),
        "unknowns": means[-1],
    }
    if unknowns and len(means) > 1:
        summary["unknowns_by_block"] = means
    if len(seeds) > 1:
        summary["ensemble"] = {
            "seeds": seeds.tolist(),
            "relative_l2": None if errors is None else _spread(errors),
            "unknowns": {name: _spread(values) for name, values in unknowns.items()},
        }
    return summary


def of_work(seconds: float) -> dict[str, Any]:
    return {
        "seconds": round(seconds, 2),
        "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "versions": {name: importlib.metadata.version(name) for name in _PACKAGES},
    }


def _spread(values: np.ndarray) -> dict[str, Any]:
    return {"mean": float(values.mean()), "std": float(values.std(ddof=1)), "all": values.tolist()}
