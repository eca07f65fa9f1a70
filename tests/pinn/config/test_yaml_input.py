"""Values that YAML 1.1 reads otherwise than people mean them."""

import pytest

from acr_optax.pinn._config import yaml_input


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0042", 42),
        ("0089", 89),
        ("-010", -10),
        ("10_000", 10_000),
        ("0x10", 16),
        ("010.5", 10.5),
        ("1e-3", 0.001),
        ("-.5", -0.5),
        ("1:30", "1:30"),
        ("1:30.5", "1:30.5"),
        ("2026-01-02", "2026-01-02"),
        ("'0042'", "0042"),
    ],
)
def test_a_value_means_what_it_says(text, value):
    found = yaml_input.parse(f"seed: {text}", "the test")["seed"]
    assert (found, type(found)) == (value, type(value))
