"""The trial solution: a Flax module between normalised coordinates and transformed fields."""

import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.problem import Problem

Params = dict[str, Any]
"""All that is trained: `{"networks": {field names: weights}, "unknowns": {name: value}}`."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """The plain facts of a problem that a trained network needs in order to be evaluated."""

    bounds: Mapping[str, tuple[float, float]]
    periodic: tuple[str, ...]
    fields: derivatives.Fields
    guesses: Mapping[str, float]

    @classmethod
    def of(cls, problem: Problem) -> "Layout":
        domain = problem.domain
        bounds = {name: domain.bounds[name] for name in domain.coordinates}
        return cls(bounds, domain.periodic, problem.fields, problem.unknowns)

    @property
    def coordinates(self) -> tuple[str, ...]:
        return tuple(self.bounds)

    def unknowns(self, params: Params) -> dict[str, Any]:
        """Unknowns are trained in units of their first guess, so one learning rate suits all."""
        return {n: params["unknowns"][n] * (abs(guess) or 1) for n, guess in self.guesses.items()}


class Network:
    """One copy of the model for each set of coordinates that some fields depend on."""

    def __init__(
        self, layout: Layout, model: Any, transforms: Mapping[str, Callable[..., Any]]
    ) -> None:
        if not (isinstance(model, nn.Module) or _is_nnx(model)):
            raise TypeError(f"model must be a Flax module, such as pinn.MLP(), got {model!r}")
        self.layout, self.model, self.transforms = layout, model, transforms
        self._groups = {
            own: [name for name in layout.fields if layout.fields[name] == own]
            for own in layout.fields.values()
        }
        self._modules = {
            own: _Module(model, len(self._features(own, np.zeros(len(own)), np)), names)
            for own, names in self._groups.items()
        }

    def init(self, key: jax.Array) -> Params:
        networks = {
            module.name: module.init(jax.random.fold_in(key, number))
            for number, module in enumerate(self._modules.values())
        }
        signs = {name: jnp.array(np.sign(guess)) for name, guess in self.layout.guesses.items()}
        return {"networks": networks, "unknowns": signs}

    def arguments(self, params: Params, point: jax.Array) -> dict[str, Any]:
        """The coordinates and unknowns by name."""
        return dict(zip(self.layout.coordinates, point, strict=True)) | self.layout.unknowns(params)

    def evaluate(
        self, function: Callable[..., Any], params: Params, point: jax.Array, **extra: Any
    ) -> Any:
        """Calls a function that is written like a residual, at one point."""
        values = self.arguments(params, point) | extra
        # Accelerators otherwise round products to 10 bits or fewer, which ruins derivatives.
        with jax.default_matmul_precision("highest"):
            group = functools.partial(self._group, params)
            return derivatives.evaluate(function, self.layout.fields, group, values)

    def fields(self, params: Params, point: jax.Array) -> jax.Array:
        """The value of every field, in the layout's order."""
        fields = self.layout.fields
        wanted = [derivatives.Request(name, ()) for name in fields]
        return self.evaluate(lambda **named: derivatives.read(wanted, fields, named), params, point)

    def warn_if_piecewise_linear(self) -> None:
        if getattr(self.model, "activation", None) in ("tanh", "sin"):
            return  # spares the usual case a compilation
        if next(iter(self._modules.values())).is_piecewise_linear():
            warnings.warn(
                "the model is piecewise linear, as with ReLU, so its second derivative is zero; "
                "use a smooth activation such as tanh",
                stacklevel=2,
            )

    def _group(self, params: Params, own: tuple[str, ...], point: jax.Array) -> jax.Array:
        module, names = self._modules[own], self._groups[own]
        raw = module.apply(params["networks"][module.name], self._features(own, point, jnp))
        if not any(name in self.transforms for name in names):
            return raw
        values = dict(zip(own, point, strict=True)) | self.layout.unknowns(params)
        return jnp.stack([
            derivatives.call_by_name(self.transforms.get(name, lambda raw: raw), values, value)
            for name, value in zip(names, raw, strict=True)
        ])  # fmt: skip

    def _features(self, own: tuple[str, ...], point: Any, xp: Any) -> Any:
        low, high = np.array([self.layout.bounds[name] for name in own]).T
        scaled = (point - (low + high) / 2) * (2 / np.where(high > low, high - low, 2))
        periodic = np.isin(own, self.layout.periodic)
        if not periodic.any():
            return scaled
        axes, harmonics = np.eye(len(own)), np.arange(getattr(self.model, "harmonics", 1)) + 1
        phases = scaled @ np.kron(axes[:, periodic], np.pi * harmonics[None, :])
        return xp.concatenate([scaled @ axes[:, ~periodic], xp.cos(phases), xp.sin(phases)])


def _is_nnx(model: Any) -> bool:
    """Without importing NNX, which can lag behind the newest JAX and then fails to import."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(model, nnx.Module)


class _Module:
    """A linen or NNX module as two pure functions, with one output for each of `fields`."""

    def __init__(self, model: Any, inputs: int, fields: list[str]) -> None:
        self.name, self._inputs = ",".join(fields), inputs
        if _is_nnx(model):
            from flax import nnx

            graph, weights, rest = nnx.split(model, nnx.Param, ...)
            leaves, structure = jax.tree.flatten(weights)
            self.init = lambda key: {f"{i:04}": leaf for i, leaf in enumerate(leaves)}
            self._call = lambda params, x: nnx.merge(
                graph, structure.unflatten(jax.tree.leaves(params)), rest, copy=True
            )(x)
        else:
            if getattr(model, "outputs", 0) is None:
                model = model.clone(outputs=len(fields))
            example, fixed = np.zeros(inputs), {}
            if set(jax.eval_shape(model.init, jax.random.key(0), example)) != {"params"}:
                fixed = model.init(jax.random.key(0), example)
            self.init = lambda key: model.init(key, example)["params"]
            self._call = lambda params, x: model.apply({**fixed, "params": params}, x)

        size = jax.eval_shape(lambda: self.apply(self.init(jax.random.key(0)), jnp.zeros(inputs)))
        if size.size != len(fields):
            raise ValueError(
                f"the model gives {size.size} outputs for the {len(fields)} fields {self.name}"
            )

    def apply(self, params: Any, features: jax.Array) -> jax.Array:
        return jnp.ravel(self._call(params, features)).astype(features.dtype)

    def is_piecewise_linear(self) -> bool:
        def slope_and_curvature(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            params, direction = self.init(key), jax.random.normal(key, (self._inputs,))
            slope = jax.jacfwd(lambda s: self.apply(params, s * direction))
            return jax.jvp(slope, (0.3,), (1.0,))

        slope, curvature = jax.device_get(jax.jit(slope_and_curvature)(jax.random.key(0)))
        return bool(slope.any() and not curvature.any())
