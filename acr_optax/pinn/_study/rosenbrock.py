"""Rosenbrock's valley: the one case of a study that has no network."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acr_optax.pinn._config.config import Config
from acr_optax.pinn._core import memory
from acr_optax.pinn._study.trial import TrialResult

_BYTES_A_STEP = 1000  # a generous bound, since a logged step becomes a dict
_START = (-1.5, 2.0)
_SCATTER = 0.1  # the standard deviation of a seed's start


def height(x: Any, y: Any) -> Any:
    return (1 - x) ** 2 + 100 * (y - x**2) ** 2


class Valley:
    """The config's optimizer on the two coordinates as one vector. Each seed moves the start."""

    def __init__(self, config: Config) -> None:
        purpose = memory.Purpose("the paths", "the steps or the seeds")
        memory.require(_BYTES_A_STEP * config.steps * config.seeds, purpose)
        self._config = config
        self._optimizer = optax.with_extra_args_support(config.optimizer.build(config.steps))

    def outcome(self, show_progress: bool) -> TrialResult:
        seeds = self._config.seed + np.arange(self._config.seeds)
        paths = np.asarray(jax.jit(jax.vmap(self._path))(seeds), float)
        errors = np.nan_to_num(np.linalg.norm(paths - 1, axis=-1) / np.sqrt(2), nan=np.inf)
        # Paths oscillate out of step with each other, so their mean would be no path.
        columns = {"x": paths[0, :, 0], "y": paths[0, :, 1], "relative_l2": errors[0]}
        steps = range(0, self._config.steps, self._config.log_every)
        rows = [{"step": float(step)} | {n: columns[n][step] for n in columns} for step in steps]
        return TrialResult("relative L2", errors[:, -1], rows)

    def _path(self, seed: jax.Array) -> jax.Array:
        optimizer = self._optimizer

        def loss(point: Any) -> jax.Array:
            return height(*point)

        def step(carry: tuple[Any, Any], _: None) -> tuple[Any, jax.Array]:
            point, state = carry
            update, state = optimizer.update(jax.grad(loss)(point), state, point, value_fn=loss)
            return (point + update, state), point

        start = jnp.array(_START) + _SCATTER * jax.random.normal(jax.random.key(seed), (2,))
        return jax.lax.scan(step, (start, optimizer.init(start)), length=self._config.steps)[1]
