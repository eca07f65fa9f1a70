"""The built-in networks. Each maps one point's features, all within [-1, 1], to its fields."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import checks

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "sin": jnp.sin,
    "gelu": nn.gelu,
    "swish": nn.swish,
    "relu": nn.relu,
}


class _Dense(nn.Module):
    features: int
    factorize: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def draw_scale(key: jax.Array) -> jax.Array:
            return jnp.exp(1 + 0.1 * jax.random.normal(key, (1, self.features)))

        def draw_kernel(key: jax.Array) -> jax.Array:
            return nn.initializers.glorot_normal()(key, (len(x), self.features), float) / scale

        scale = self.param("scale", draw_scale) if self.factorize else 1
        # The kernel meets the input as it is, so that natural SOAP finds a dense layer.
        product = x @ self.param("kernel", draw_kernel)
        product = product * jnp.ravel(scale) if self.factorize else product
        return product + self.param("bias", nn.initializers.zeros, (self.features,), float)


class Model(nn.Module):
    """The options that the built-in networks share.

    Attributes:
        width: Units in each hidden layer.
        depth: Hidden layers of an `MLP` or a `ModifiedMLP`; blocks of a `ResNet` or a `PirateNet`.
        activation: `"tanh"`, `"sin"`, `"gelu"`, `"swish"`, `"relu"` or a function.
        fourier_scale: If set, the inputs become `cos(B x)` and `sin(B x)`, `width` features in
            all, with `B` trained from a normal draw of this deviation.
        harmonics: How many harmonics of each periodic coordinate the network receives.
        factorize: Random weight factorisation: each kernel is trained as `V diag(g)`.
        outputs: The number of fields. `train` fills it in.
    """

    width: int = 32
    depth: int = 4
    activation: str | Callable[[jax.Array], jax.Array] = "tanh"
    fourier_scale: float | None = None
    harmonics: int = 1
    factorize: bool = False
    outputs: int | None = None

    def __post_init__(self) -> None:
        checks.whole("model.width", self.width)
        checks.whole("model.depth", self.depth, most=256)
        checks.whole("model.harmonics", self.harmonics, most=4096)
        if not callable(self.activation):
            checks.one_of("model.activation", self.activation, ACTIVATIONS)
        if self.fourier_scale is not None:
            checks.positive("model.fourier_scale", self.fourier_scale)
        super().__post_init__()

    @nn.nowrap
    def _embed(self, x: jax.Array) -> jax.Array:
        if self.fourier_scale is None:
            return x
        draw = nn.initializers.normal(self.fourier_scale)
        phases = x @ self.param("frequencies", draw, (len(x), (self.width + 1) // 2), float)
        return jnp.concatenate([jnp.cos(phases), jnp.sin(phases)])[: self.width]

    @nn.nowrap
    def _lift(self, x: jax.Array) -> jax.Array:
        """The inputs at full width, for networks that add to them."""
        return self._layer(x) if self.fourier_scale is None else self._embed(x)

    @nn.nowrap
    def _layer(self, x: jax.Array) -> jax.Array:
        activation = self.activation
        activate = ACTIVATIONS[activation] if isinstance(activation, str) else activation
        return activate(_Dense(self.width, self.factorize)(x))

    @nn.nowrap
    def _read_out(self, x: jax.Array) -> jax.Array:
        return _Dense(self.outputs or 1, self.factorize, name="output")(x)


class MLP(Model):
    """A multilayer perceptron."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self._embed(x)
        for _ in range(self.depth):
            x = self._layer(x)
        return self._read_out(x)


class ResNet(Model):
    """Blocks of two layers, each block added to its input."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self._lift(x)
        for _ in range(self.depth):
            x = x + self._layer(self._layer(x))
        return self._read_out(x)


class ModifiedMLP(Model):
    """Each layer blends two encodings of the inputs (Wang, Teng and Perdikaris 2021)."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self._embed(x)
        u = self._layer(x)
        v = self._layer(x)
        for _ in range(self.depth):
            x = v + self._layer(x) * (u - v)
        return self._read_out(x)


class PirateNet(Model):
    """Blocks of three gated layers. Each block starts as the identity and learns its share."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self._lift(x)
        u = self._layer(x)
        v = self._layer(x)

        def gated(y: jax.Array) -> jax.Array:
            return v + self._layer(y) * (u - v)

        for block in range(self.depth):
            alpha = self.param(f"alpha_{block}", nn.initializers.zeros, (), float)
            x = x + alpha * (self._layer(gated(gated(x))) - x)
        return self._read_out(x)


class PartitionOfUnity(Model):
    """A small `MLP` for each region, blended by Gaussian bumps that sum to one everywhere.

    Attributes:
        regions: The number of regions. Their centres are spread evenly over the inputs.
    """

    regions: int = 4

    def __post_init__(self) -> None:
        checks.whole("model.regions", self.regions, most=4096)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        # Even along the first axis, and a Kronecker sequence along the others.
        steps = np.append(1 / self.regions, np.sqrt(5) ** (1 / np.arange(1, len(x))) / 2 + 0.5)
        centres = 2 * (np.outer(np.arange(self.regions) + 0.5, steps) % 1) - 1
        offsets = (x[None, :] - centres) * self.regions ** (1 / len(x))
        settings = {name: getattr(self, name) for name in Model.__annotations__}
        local = nn.vmap(MLP, variable_axes={"params": 0}, split_rngs={"params": True})
        shares = nn.softmax(-jnp.sum(offsets**2, axis=1) / 2)
        return shares @ local(**settings | {"name": "regions", "parent": self})(offsets)


MODELS: dict[str, type[Model]] = {
    "mlp": MLP,
    "modifiedmlp": ModifiedMLP,
    "resnet": ResNet,
    "piratenet": PirateNet,
    "partitionofunity": PartitionOfUnity,
}
