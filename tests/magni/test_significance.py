"""The leave-out test, against refits and SciPy's distributions."""

import functools

import jax
import numpy as np
import pytest
import scipy

import magni

RANDOM = np.random.default_rng(0)
JACOBIAN, RESIDUALS, GROUPS = (
    RANDOM.normal(size=(24, 3)),
    RANDOM.normal(size=24),
    np.arange(24) // 4,
)


def left_by_refit(kept, *more):
    return np.linalg.lstsq(np.column_stack([JACOBIAN, *more])[kept], RESIDUALS[kept])[1][0]


def test_the_risks_are_those_of_refits():
    spans = np.array([0, 1, 5]), np.array([0, 3, 5])
    members = [(first <= GROUPS) & (last >= GROUPS) for first, last in zip(*spans, strict=True)]
    estimate = jax.jit(functools.partial(magni.risks_by_leverage, num_groups=6))
    for pattern, refits in [
        (None, [left_by_refit(~member) for member in members]),
        (1.0, [left_by_refit(slice(None), member) for member in members]),
    ]:
        risks = estimate(RESIDUALS, JACOBIAN, GROUPS, spans=spans, pattern=pattern)
        assert risks.control == pytest.approx(left_by_refit(slice(None)), rel=1e-5)
        np.testing.assert_allclose(risks.left_out, refits, rtol=1e-4)


def test_the_scores_are_the_tails_of_chi_squared_and_of_f():
    gains, sizes = np.array([3.0, 4.0, 25.0, 40.0]), np.array([1, 4, 4, 10])
    known = magni.leave_out_scores(60.0, 60 - gains, sizes, noise=1.0)
    np.testing.assert_allclose(
        known, scipy.stats.norm.isf(scipy.stats.chi2.sf(gains, sizes)), atol=0.03
    )
    ratios = gains / sizes / ((60 - gains) / (30 - sizes))
    estimated = magni.leave_out_scores(60.0, 60 - gains, sizes, freedom=30)
    np.testing.assert_allclose(
        estimated, scipy.stats.norm.isf(scipy.stats.f.sf(ratios, sizes, 30 - sizes)), atol=0.03
    )
