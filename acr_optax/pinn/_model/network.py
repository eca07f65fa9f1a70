"""The trial solution: a Flax module between normalised coordinates and transformed fields."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax import _taylor as taylor
from acr_optax.pinn._core import checks, programs
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.cells import Cells
from acr_optax.pinn._model.grid import Grid
from acr_optax.pinn._model.layout import BlockParams, Frame, Layout, Params
from acr_optax.pinn._model.modules import PureModule
from acr_optax.pinn._model.spectral import Spectral


class Part(NamedTuple):
    """What one copy of the model covers: the fields of some coordinates, in a piece or in all."""

    coordinates: tuple[str, ...]
    piece: str | None


class Network:
    """One copy of the model for each `Part`."""

    def __init__(
        self, layout: Layout, model: Any, transforms: Mapping[str, Callable[..., Any]]
    ) -> None:
        self.layout = layout
        self.model = model
        self.transforms = transforms
        self._harmonics = getattr(model, "harmonics", 1)
        parts = [
            Part(coordinates, p)
            for coordinates in layout.fields.values()
            for p in layout.materials.of_field(coordinates)
        ]
        self.modules = {part: self._module(part) for part in dict.fromkeys(parts)}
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
        block: BlockParams,
        point: jax.Array,
        extra: Mapping[str, Any] | None = None,
        others: BlockParams | None = None,
        is_term: bool = False,
    ) -> Any:
        """Calls a function that is written like a residual, at one point.

        `others` is a stack of blocks in the order of time. They answer for their own times.
        A term is known to lie in the pieces that it names, which spares it the search.
        """
        layout = self.layout
        values = dict(zip(layout.coordinates, point, strict=True)) | layout.unknowns(block)

        def series(coordinates: tuple[str, ...], side: str | None, at: Any, indices: Any) -> Any:
            time = derivatives.other_time(coordinates, values, at)
            place = derivatives.point_of(coordinates, values, at)
            owning = block if time is None or others is None else self._owner(time, block, others)

            def within(name: str | None) -> Any:
                group = functools.partial(self._group, owning, Part(coordinates, name))
                return taylor.derivatives(group, place, indices)

            if side is not None:
                checks.one_of("piece", side, layout.materials)
            if (names := layout.materials.of_field(coordinates)) == (None,):
                return within(None)
            if is_term and side is not None and at is None:
                return within(side)
            axes = np.array([layout.coordinates.index(name) for name in coordinates])
            whole = point.at[axes].set(place)
            owner = layout.materials.owner(whole, side)
            return jax.tree.map(lambda *each: jax.lax.select_n(owner, *each), *map(within, names))

        # Accelerators otherwise round products to 10 bits or fewer, which ruins derivatives.
        with jax.default_matmul_precision("highest"):
            return derivatives.evaluate(
                function, layout.fields, series, {**values, **(extra or {})}
            )

    def fields(self, block: BlockParams, point: jax.Array) -> jax.Array:
        """The value of every field, in the layout's order."""
        fields = self.layout.fields
        wanted = [derivatives.Request(name, ()) for name in fields]
        return self.evaluate(lambda **named: derivatives.read(wanted, fields, named), block, point)

    def periodic(self, part: Part) -> list[bool]:
        """For each of its coordinates, whether the part closes on itself."""
        inner = self.inner_bounds(part)
        return [name in self.layout.periodic and name not in inner for name in part.coordinates]

    def inner_bounds(self, part: Part) -> dict[str, tuple[float, float]]:
        """The ranges in which a piece is narrower than the domain."""
        if part.piece is None:
            return {}
        bounds = self.layout.materials[part.piece].bounds
        return {n: bounds[n] for n in part.coordinates if bounds[n] != self.layout.bounds[n]}

    def ends_of(self, part: Part, frame: Frame) -> np.ndarray:
        """What a part with all coordinates sees as -1 and 1, with the axes (end, coordinate)."""
        ends = zip(frame.low, frame.high, strict=True)
        return np.transpose(list(map(self.inner_bounds(part).get, part.coordinates, ends)))

    def _module(self, part: Part) -> PureModule:
        layout = self.layout
        model = self.model
        coordinates = part.coordinates
        periodic = self.periodic(part)
        if isinstance(model, Spectral | Cells | Grid):
            model = model.along([layout.coordinates.index(name) for name in coordinates], periodic)
        inputs = len(coordinates) + sum(periodic) * max(2 * self._harmonics - 1, 0)
        fields = [name for name in layout.fields if layout.fields[name] == coordinates]
        # By number, since a checkpoint makes a path of the name.
        suffix = "" if part.piece is None else f" in {list(layout.materials).index(part.piece)}"
        return PureModule(model, inputs, fields, suffix)

    def _owner(self, time: jax.Array, block: BlockParams, others: BlockParams) -> BlockParams:
        window = self.layout.window
        index = jnp.sum(window(others.frame)[1][:-1] < time)
        other = jax.tree.map(lambda stack: jnp.asarray(stack)[index], others)
        start, stop = window(block.frame)
        its_start, its_stop = window(other.frame)
        is_others = ((time < start) & (its_start < start)) | ((time > stop) & (its_stop > stop))
        return jax.tree.map(functools.partial(jnp.where, is_others), other, block)

    def _fields_of(self, block: BlockParams, part: Part, point: jax.Array) -> jax.Array:
        module = self.modules[part]
        layout = self.layout
        frame = block.frame
        coordinates = part.coordinates
        axes = np.array([layout.coordinates.index(name) for name in coordinates])
        low = _take(frame.low, axes)
        high = _take(frame.high, axes)
        for name, (start, stop) in self.inner_bounds(part).items():
            low = low.at[coordinates.index(name)].set(start)
            high = high.at[coordinates.index(name)].set(stop)
        scaled = (point - (low + high) / 2) * (2 / jnp.where(high > low, high - low, 2))
        outputs = module.apply(block.params["networks"][module.name], self._features(part, scaled))
        places = np.array([list(layout.fields).index(name) for name in module.fields])
        raw = _take(frame.offsets, places) + _take(frame.scales, places) * outputs
        if not any(name in self.transforms for name in module.fields):
            return raw
        values = dict(zip(coordinates, point, strict=True)) | layout.unknowns(block)
        return jnp.stack([
            derivatives.call_by_name(self.transforms.get(name, lambda raw: raw), values, value)
            for name, value in zip(module.fields, raw, strict=True)
        ])  # fmt: skip

    def _features(self, part: Part, scaled: jax.Array) -> jax.Array:
        periodic = np.array(self.periodic(part))
        if not (periodic.any() and self._harmonics):
            return scaled
        axes = np.eye(len(periodic))
        harmonics = np.arange(self._harmonics) + 1
        phases = scaled @ np.kron(axes[:, periodic], np.pi * harmonics[None, :])
        return jnp.concatenate([scaled @ axes[:, ~periodic], jnp.cos(phases), jnp.sin(phases)])


def _take(vector: jax.Array, places: np.ndarray) -> jax.Array:
    """Spares the usual case a gather, which XLA does not fuse."""
    return vector if np.array_equal(places, range(len(vector))) else vector[places]
