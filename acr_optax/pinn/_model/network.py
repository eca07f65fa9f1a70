"""The trial solution: a Flax module between normalised coordinates and transformed fields."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import programs
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.layout import Layout, Params, Piece
from acr_optax.pinn._model.modules import PureModule
from acr_optax.pinn._model.spectral import Spectral


class Network:
    """One copy of the model for each set of coordinates that some fields depend on."""

    def __init__(
        self, layout: Layout, model: Any, transforms: Mapping[str, Callable[..., Any]]
    ) -> None:
        self.layout, self.model, self.transforms = layout, model, transforms
        self._harmonics = getattr(model, "harmonics", 1)
        self.modules = {own: self._module(own) for own in dict.fromkeys(layout.fields.values())}
        # Flax and the transforms run once for each precision, however many terms there are.
        self._group = jax.jit(
            lambda *arguments: programs.detached(lambda: self._fields_of(*arguments)),
            static_argnums=1,
            inline=True,
        )

    def init(self, key: jax.Array) -> Params:
        networks = {
            module.name: module.init(jax.random.fold_in(key, number))
            for number, module in enumerate(self.modules.values())
        }
        signs = {name: jnp.array(np.sign(guess)) for name, guess in self.layout.guesses.items()}
        return {"networks": networks, "unknowns": signs}

    def evaluate(
        self,
        function: Callable[..., Any],
        piece: Piece,
        point: jax.Array,
        extra: Mapping[str, Any] | None = None,
        others: Piece | None = None,
    ) -> Any:
        """Calls a function that is written like a residual, at one point.

        `others` is a stack of blocks in the order of time. They answer for their own times.
        """
        layout = self.layout
        values = dict(zip(layout.coordinates, point, strict=True)) | layout.unknowns(piece)

        def group_at(time: jax.Array | None) -> derivatives.Group:
            chosen = piece if time is None or others is None else self._owner(time, piece, others)
            return functools.partial(self._group, chosen)

        # Accelerators otherwise round products to 10 bits or fewer, which ruins derivatives.
        with jax.default_matmul_precision("highest"):
            return derivatives.evaluate(
                function, layout.fields, group_at, {**values, **(extra or {})}
            )

    def fields(self, piece: Piece, point: jax.Array) -> jax.Array:
        """The value of every field, in the layout's order."""
        fields = self.layout.fields
        wanted = [derivatives.Request(name, ()) for name in fields]
        return self.evaluate(lambda **named: derivatives.read(wanted, fields, named), piece, point)

    def _module(self, own: tuple[str, ...]) -> PureModule:
        layout, model = self.layout, self.model
        periodic = [name in layout.periodic for name in own]
        if isinstance(model, Spectral):
            model = model.along([layout.coordinates.index(name) for name in own], periodic)
        inputs = len(own) + sum(periodic) * max(2 * self._harmonics - 1, 0)
        return PureModule(model, inputs, [n for n in layout.fields if layout.fields[n] == own])

    def _owner(self, time: jax.Array, own: Piece, others: Piece) -> Piece:
        window = self.layout.window
        index = jnp.sum(window(others.frame)[1][:-1] < time)
        other = jax.tree.map(lambda stack: jnp.asarray(stack)[index], others)
        (start, stop), (its_start, its_stop) = window(own.frame), window(other.frame)
        is_others = ((time < start) & (its_start < start)) | ((time > stop) & (its_stop > stop))
        return jax.tree.map(functools.partial(jnp.where, is_others), other, own)

    def _fields_of(self, piece: Piece, own: tuple[str, ...], point: jax.Array) -> jax.Array:
        module, layout, frame = self.modules[own], self.layout, piece.frame
        axes = np.array([layout.coordinates.index(name) for name in own])
        low, high = _take(frame.low, axes), _take(frame.high, axes)
        scaled = (point - (low + high) / 2) * (2 / jnp.where(high > low, high - low, 2))
        outputs = module.apply(piece.params["networks"][module.name], self._features(own, scaled))
        places = np.array([list(layout.fields).index(name) for name in module.fields])
        raw = _take(frame.offsets, places) + _take(frame.scales, places) * outputs
        if not any(name in self.transforms for name in module.fields):
            return raw
        values = dict(zip(own, point, strict=True)) | layout.unknowns(piece)
        return jnp.stack([
            derivatives.call_by_name(self.transforms.get(name, lambda raw: raw), values, value)
            for name, value in zip(module.fields, raw, strict=True)
        ])  # fmt: skip

    def _features(self, own: tuple[str, ...], scaled: jax.Array) -> jax.Array:
        periodic = np.isin(own, self.layout.periodic)
        if not (periodic.any() and self._harmonics):
            return scaled
        axes, harmonics = np.eye(len(own)), np.arange(self._harmonics) + 1
        phases = scaled @ np.kron(axes[:, periodic], np.pi * harmonics[None, :])
        return jnp.concatenate([scaled @ axes[:, ~periodic], jnp.cos(phases), jnp.sin(phases)])


def _take(vector: jax.Array, places: np.ndarray) -> jax.Array:
    """Spares the usual case a gather, which XLA does not fuse."""
    return vector if np.array_equal(places, range(len(vector))) else vector[places]
