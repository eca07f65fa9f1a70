"""The baseline of the benchmark: SOAP written directly, one leaf at a time."""

import jax
import jax.numpy as jnp
import optax

HIGHEST = jax.lax.Precision.HIGHEST


def product(*matrices):
    first, *others = matrices
    for other in others:
        first = jnp.matmul(first, other, precision=HIGHEST)
    return first


def leafwise_soap(learning_rate, b1=0.99, b2=0.993, eps=1e-8, precondition_frequency=10):
    """For matrices and vectors. It refreshes under one `lax.cond`, on the due steps only."""

    def init_leaf(param):
        leaf = {"m": jnp.zeros_like(param), "v": jnp.zeros_like(param)}
        if param.ndim == 2:
            leaf["factors"] = [jnp.zeros((n, n), param.dtype) for n in param.shape]
            leaf["bases"] = [jnp.eye(n, dtype=param.dtype) for n in param.shape]
        return leaf

    def accumulate(leaf, g):
        if g.ndim < 2:
            return leaf
        grams = product(g, g.T), product(g.T, g)
        factors = [
            b2 * old + (1 - b2) * new for old, new in zip(leaf["factors"], grams, strict=True)
        ]
        return {**leaf, "factors": factors}

    def start(leaf, g):
        leaf = accumulate(leaf, g)
        if g.ndim == 2:
            leaf["bases"] = [jnp.linalg.eigh(factor)[1][:, ::-1] for factor in leaf["factors"]]
        return jnp.zeros_like(g), leaf

    def step(leaf, g, count):
        left, right = leaf.get("bases", (None, None))
        rotated = g if left is None else product(left.T, g, right)
        m = b1 * leaf["m"] + (1 - b1) * rotated
        v = b2 * leaf["v"] + (1 - b2) * rotated**2
        direction = m / (1 - b1**count) / (jnp.sqrt(v / (1 - b2**count)) + eps)
        update = direction if left is None else product(left, direction, right.T)
        return -learning_rate * update, accumulate({**leaf, "m": m, "v": v}, g)

    def refresh(leaf):
        if "bases" not in leaf:
            return leaf
        v, bases = leaf["v"], []
        for axis, (factor, basis) in enumerate(zip(leaf["factors"], leaf["bases"], strict=True)):
            images = product(factor, basis)
            order = jnp.argsort(-jnp.sum(basis * images, axis=0))
            v = jnp.take(v, order, axis)
            bases.append(jnp.linalg.qr(images[:, order])[0])
        left, right = leaf["bases"]
        m = product(bases[0].T, product(left, leaf["m"], right.T), bases[1])
        return {**leaf, "m": m, "v": v, "bases": bases}

    def update(grads, state, params=None):
        count, leaves = state
        flat, structure = jax.tree.flatten(grads)

        def first_call():
            updates, started = zip(*map(start, leaves, flat), strict=True)
            return updates, list(started)

        def later_call():
            updates, stepped = zip(*map(lambda *a: step(*a, count), leaves, flat), strict=True)
            due = count % precondition_frequency == 0
            return updates, jax.lax.cond(due, lambda: [*map(refresh, stepped)], lambda: [*stepped])

        updates, leaves = jax.lax.cond(count == 0, first_call, later_call)
        return structure.unflatten(updates), (count + 1, leaves)

    def init(params):
        return jnp.zeros([], jnp.int32), [init_leaf(param) for param in jax.tree.leaves(params)]

    return optax.GradientTransformation(init, update)
