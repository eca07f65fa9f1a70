"""What tests of every part share."""

import os

import jax
import jax.experimental
import pytest

enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64  # it moved

# Test programs are tiny, and compiling them is most of the time.
QUICK_COMPILES = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": True,
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0.05,
}
QUICK_XLA_FLAGS = ["--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it no longer has
    QUICK_XLA_FLAGS.append("--xla_cpu_use_fusion_emitters=false")


def users_environment():
    """For a subprocess that compiles as a user's does: with XLA's optimisations, and no cache."""
    ours = {*QUICK_COMPILES, "JAX_COMPILATION_CACHE_DIR"}
    flags = [f for f in os.environ.get("XLA_FLAGS", "").split() if f not in QUICK_XLA_FLAGS]
    kept = {name: value for name, value in os.environ.items() if name not in ours}
    return kept | {"XLA_FLAGS": " ".join(flags)}


def slow_among(cases, slow):
    """Parameters of a test, some of them marked."""
    return [pytest.param(case, marks=[pytest.mark.slow] * (case in slow)) for case in cases]


def primitives(jaxpr):
    """Every equation of a traced program, those of its branches and loops included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from primitives(inner)


def precisions_of_products(function, *arguments):
    equations = primitives(jax.make_jaxpr(function)(*arguments))
    return {e.params["precision"] for e in equations if e.primitive.name == "dot_general"}


HIGHEST = (jax.lax.Precision.HIGHEST,) * 2
