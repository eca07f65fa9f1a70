"""Random keys kept as plain integers, which every checkpoint format can store."""

import jax
import jax.numpy as jnp

from acr_optax._numerics import Integer

# Named, so that a saved state does not depend on the process's default generator.
_GENERATOR = "threefry2x32"


def new_key_data(seed: Integer) -> jax.Array:
    return jax.random.key_data(jax.random.key(jnp.asarray(seed, jnp.uint32), impl=_GENERATOR))


def split_key_data(key_data: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A key to use now, and the data to keep for later."""
    now, later = jax.random.split(jax.random.wrap_key_data(key_data, impl=_GENERATOR))
    return now, jax.random.key_data(later)
