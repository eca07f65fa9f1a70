"""A linen or NNX module as two pure functions."""

import sys
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import programs


def is_nnx(model: Any) -> bool:
    """Only a user who has imported NNX can have such a model, and the import can fail."""
    return "flax.nnx" in sys.modules and isinstance(model, sys.modules["flax.nnx"].Module)


class PureModule:
    """Maps `inputs` features to one output for each of `fields`.

    Attributes:
        variables: Maps weights to the form that Flax has them in.
        holding: Maps weights to the module: for NNX a copy that holds them.
    """

    def __init__(self, model: Any, inputs: int, fields: list[str], suffix: str = "") -> None:
        self.name = ",".join(fields) + suffix
        self.inputs = inputs
        self.fields = fields
        if is_nnx(model):
            from flax import nnx

            graph, weights, rest = nnx.split(model, nnx.Param, ...)
            leaves, structure = jax.tree.flatten(weights)
            self.init = lambda key: {f"{i:04}": leaf for i, leaf in enumerate(leaves)}
            self.variables = lambda params: structure.unflatten(jax.tree.leaves(params))
            self.holding = lambda params: nnx.merge(graph, self.variables(params), rest, copy=True)
            self._call = lambda params, x: self.holding(params)(x)
            self.shapes = jax.eval_shape(self.init, None)
        elif isinstance(model, nn.Module):
            if getattr(model, "outputs", 0) is None:
                model = model.clone(outputs=len(fields))

            def variables(key: jax.Array) -> Any:
                return programs.detached(lambda: model.init(key, np.zeros(inputs)))

            shapes = jax.eval_shape(lambda: variables(jax.random.key(0)))
            fixed = {} if set(shapes) == {"params"} else variables(jax.random.key(0))
            self.shapes = shapes["params"]
            self.init = lambda key: variables(key)["params"]
            self.variables = lambda params: {**fixed, "params": params}
            self.holding = lambda params: model
            self._call = lambda params, x: model.apply(self.variables(params), x)
        else:
            raise TypeError(f"model must be a Flax module, such as pinn.MLP(), got {model!r}")

        size = jax.eval_shape(lambda params: self.apply(params, jnp.zeros(inputs)), self.shapes)
        if size.size != len(fields):
            raise ValueError(
                f"the model gives {size.size} outputs for the {len(fields)} fields {self.name}"
            )

    def apply(self, params: Any, features: jax.Array) -> jax.Array:
        outputs: Any = self._call(params, features)
        return jnp.ravel(outputs).astype(features.dtype)

    def is_piecewise_linear(self) -> bool:
        def slope_and_curvature() -> tuple[jax.Array, jax.Array]:
            key = jax.random.key(0)
            params = self.init(key)
            direction = jax.random.normal(key, (self.inputs,))
            slope = jax.jacfwd(lambda s: self.apply(params, s * direction))
            return jax.jvp(slope, (0.3,), (1.0,))

        slope, curvature = jax.device_get(programs.Compiled(slope_and_curvature)())
        return bool(slope.any() and not curvature.any())
