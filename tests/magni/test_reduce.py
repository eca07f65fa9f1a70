import jax
import numpy as np
import pytest
from numpy import array
from numpy.testing import assert_allclose, assert_array_equal

import magni

LOSSES = array([1.0, 2.0, 4.0, 8.0])
GROUPS = array([0, 1, 0, 1])
WEIGHTS = array([1.0, 4.0])
KNOWLEDGE = array([False, False, True, True])


def test_a_weighted_mean_with_an_empty_group_and_an_ungrouped_sample():
    loss, info = jax.jit(magni.reweight)(LOSSES, array([0, 0, 2, -1]), array([2.0, 9.0, 3.0]))
    assert_allclose(loss, (2 + 4 + 12 + 8) / 8)
    assert_allclose(info.coefficients, array([2, 2, 3, 1]) / 8)
    assert_allclose(info.group_losses, [1.5, 0, 4])
    assert_array_equal(info.group_sizes, [2, 0, 1])


def test_a_sample_weighs_its_region_times_its_block():
    _, info = magni.reweight(LOSSES, (GROUPS, 2 + array([0, 0, 1, 1])), array([1, 4, 2, 3]))
    assert_allclose(info.coefficients, array([2, 8, 3, 12]) / 25, 1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mix": 0.25}, 0.75 * 9 / 5 + 0.25 * 36 / 5),
        ({"mix": array([0.0, 0.5, 1.0, 0.25])}, (1 + 0.5 * 8) / 5 + (4 + 0.25 * 32) / 5),
        ({"powers": (0.5, 0.0)}, 0.5 * 5 / 3 + 0.5 * 12 / 2),
    ],
)
def test_labels_and_knowledge_by_hand(options, expected):
    loss, _ = magni.reweight(LOSSES, GROUPS, WEIGHTS, knowledge=KNOWLEDGE, **options)
    assert_allclose(loss, expected, 1e-6)


def test_one_group_is_the_plain_mean_and_zero_weights_give_zero():
    losses, _ = jax.vmap(lambda weights: magni.reweight(LOSSES, 0, weights))(array([[7.0], [0.0]]))
    assert_allclose(losses, [3.75, 0])


@pytest.mark.parametrize("reduce", [magni.reweight, magni.loko_loss])
def test_gradients_reach_the_losses_but_not_the_weights(reduce):
    def loss(losses, weights):
        return reduce(losses, array([0, 0, 0, 1]), weights, knowledge=KNOWLEDGE)

    (by_losses, by_weights), info = jax.grad(loss, (0, 1), has_aux=True)(LOSSES, WEIGHTS / 8)
    assert_allclose(by_losses, info.coefficients)
    assert_array_equal(by_weights, [0, 0])


def test_loko_loss_by_hand():
    # Region 0 has the label, 1 and 2 have knowledge only, and 3 is empty.
    losses, groups = array([4.0, 8.0, 1.0, 3.0, 11.0]), array([0, 0, 1, 1, 2])
    weights, options = array([0.9, 0.2, 0.6, 1.0]), {"knowledge": np.arange(5) > 0, "mix": 0.25}
    near = 0.75 * 4 + 0.25 * 8
    assert_allclose(magni.loko_loss(losses, groups, weights, **options)[0], 0.6 * near + 2, 1e-6)
    per_region, _ = magni.loko_loss(losses, groups, weights, per_region=True, **options)
    assert_allclose(per_region, near + 0.25 * 2 + 0.75 * 11, 1e-6)


@pytest.mark.parametrize("per_region", [False, True])
def test_loko_loss_without_unlabelled_regions_is_the_plain_mix(per_region):
    loss, _ = magni.loko_loss(
        LOSSES, GROUPS, WEIGHTS / 8, knowledge=KNOWLEDGE, per_region=per_region
    )
    assert_allclose(loss, 0.5 * 1.5 + 0.5 * 6)


def test_effective_labels_and_risks_by_hand():
    labels, groups = array([[0.0, 1.0], [4.0, 1.0], [5.0, 6.0]]), array([0, 0, 2])
    options = {"num_groups": 3, "weights": array([3.0, 1.0, 2.0])}
    assert_allclose(magni.effective_label(labels, groups, **options), [[1, 1], [0, 0], [5, 6]])
    risks = jax.jit(lambda labels: magni.effective_risk(labels, groups, **options))(labels)
    assert_allclose(risks, [3 * 1 + 1 * 9, 0, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"losses": LOSSES[:, None]}, r"losses has shape \(4, 1\)"),
        ({"groups": GROUPS[:3]}, r"groups has shape \(3,\)"),
        ({"groups": 2 * GROUPS}, r"groups\[1\] is 2; with 2 groups"),
        ({"groups": 1.0 * GROUPS}, "groups has dtype float"),
        ({"weights": -WEIGHTS}, r"weights\[0\] is -1"),
        ({"knowledge": KNOWLEDGE[:, None]}, r"knowledge has shape \(4, 1\)"),
        ({"knowledge": KNOWLEDGE, "mix": 1.5}, "mix is 1.5"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        magni.reweight(**{"losses": LOSSES, "groups": GROUPS, "weights": WEIGHTS} | change)
