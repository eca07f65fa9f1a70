import doctest
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import magni

RECORDS = {"ReweightInfo", "Risks"}


@pytest.mark.parametrize("name", sorted(set(magni.__all__) - RECORDS))
def test_the_example_runs(name):
    namespace = {"jax": jax, "jnp": jnp, "magni": magni}
    test = doctest.DocTestParser().get_doctest(getattr(magni, name).__doc__, namespace, name, "", 0)
    with jnp.printoptions(precision=2, suppress=True):
        failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > 0
    assert failed == 0


def test_importing_magni_needs_only_jax():
    code = "import sys, magni; print({'optax', 'flax', 'acr_optax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
