import doctest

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
