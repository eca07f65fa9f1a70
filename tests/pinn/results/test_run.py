import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._results import solution
from tests.pinn.helpers import fit, train

X = np.linspace(0, 1, 11)


@pytest.fixture(scope="module")
def run():
    return train(fit())


def test_a_point_outside_the_domain_gets_its_number_and_a_warning(run):
    with pytest.warns(UserWarning, match="x = 500 is outside the domain's 0 to 1"):
        assert np.isfinite(run.predict(x=500)["u"])
    run.predict(x=1 + 1e-6)


def test_evaluate_in_a_loop_compiles_once_and_sees_what_has_changed(run, compilations):
    factor = [1.2345]
    for count in 1, 2, 300:
        first = run.evaluate(lambda u, x: factor[0] * u.d("x")(x), x=np.zeros(count))
    assert len(compilations) == 1
    factor[0] *= 2
    second = run.evaluate(lambda u, x: factor[0] * u.d("x")(x), x=0)
    assert second == pytest.approx(2 * first[0])


def test_an_accelerator_does_not_pad_one_point_to_its_whole_chunk(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    sizes = []
    solution.in_chunks(lambda chunk: sizes.append(len(chunk)) or chunk[None], np.ones((1, 2)))
    assert sizes == [2048]


@pytest.mark.parametrize("jit_first", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted helper"])
def test_a_numpy_constant_serves_both_precisions_after_a_finish(wrap, jit_first):
    c = np.array([0.1, 0.2, 0.3 + jit_first])
    helper = wrap(lambda x: jnp.sum(c * jnp.sin(c * x)))
    problem = fit(transforms={"u": lambda raw, x: raw + helper(x)})
    run = train(problem, polish=pinn.GaussNewton(steps=30, batch_size=64))
    calls = [(lambda: run.predict(x=X), 1e-5), (lambda: jax.jit(run.function)(X), 1e-4)]
    for call, tolerance in calls[:: -1 if jit_first else 1]:
        np.testing.assert_allclose(call()["u"], np.sin(X), atol=tolerance)


def test_a_reference_file_is_found_from_another_folder(tmp_path):
    np.savetxt(tmp_path / "ref.csv", np.c_[X, np.sin(X)], delimiter=",", header="x,u", comments="")
    with contextlib.chdir(tmp_path):
        problem = fit(reference=pinn.Data("ref.csv"))
    run = train(problem)
    error = np.linalg.norm(run.predict(x=X)["u"] - np.sin(X)) / np.linalg.norm(np.sin(X))
    assert run.summary["relative_l2"] == pytest.approx(error, rel=1e-4)
