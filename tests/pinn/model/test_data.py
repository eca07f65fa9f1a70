"""`Data` with noise, gaps and measured expressions."""

import numpy as np
import pytest

from acr_optax import pinn
from tests.pinn.helpers import LINE, fit, solve

X = np.linspace(0, 1, 3)


def table_of(data, **keywords):
    return pinn.Problem(LINE, {"log": data}, **keywords).terms["log"].table


def test_a_file_with_gaps_and_a_column_of_noise_keeps_its_rows(tmp_path):
    (file := tmp_path / "log.csv").write_text("x,u,sigma\n0,1,0.1\n0.5,,\n1,3,0.2\n")
    table = table_of(pinn.Data(file, noise="sigma", gaps=True))
    np.testing.assert_equal(table.values["u"], [1, np.nan, 3])
    np.testing.assert_equal(table.noise["u"], [0.1, np.nan, 0.2])
    with pytest.raises(ValueError, match="gaps=True"):
        table_of(pinn.Data(file))


def test_a_field_named_like_an_option_comes_in_a_mapping():
    table = table_of(pinn.Data({"x": X, "noise": X}, noise=0.1), fields="noise")
    np.testing.assert_equal([table.values["noise"], table.noise["noise"]], [X, [0.1] * 3])


def test_a_gap_in_a_coordinate_is_not_sent_to_the_option(tmp_path):
    (file := tmp_path / "log.csv").write_text("x,u\n0,1\n,2\n")
    for source in file, {"x": [0, np.nan], "u": [1, 2]}:
        with pytest.raises(ValueError, match=r"'x' is a coordinate, and only readings .* gaps\.$"):
            table_of(pinn.Data(source, gaps=True))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: table_of(pinn.Data(x=X, u=X, noise=0)), "noise must be above 0"),
        (lambda: table_of(pinn.Data(x=X, u=X, noise=X)), "is 0 in row 1"),
        (lambda: table_of(pinn.Data(x=X, u=X, noise={"v": 1})), "column in noise"),
        (lambda: table_of(pinn.Data(x=X, u=X, measures={"q": abs})), "no column for 'q'"),
        (lambda: table_of(pinn.Data(x=X, u=X * np.nan, gaps=True)), "nothing but gaps"),
        (lambda: solve(fit(), robust=True), "has no Data"),
        (lambda: solve(fit(), robust="yes"), "True or False"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
