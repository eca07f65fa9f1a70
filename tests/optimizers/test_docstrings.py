import doctest

import pytest

import acr_optax


@pytest.mark.parametrize("name", acr_optax.__all__)
def test_example_runs(name):
    docstring = getattr(acr_optax, name).__doc__
    example = doctest.DocTestParser().get_doctest(docstring, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0
    assert failed == 0
