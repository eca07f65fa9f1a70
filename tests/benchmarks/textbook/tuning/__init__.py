"""The half to work on."""

from . import electricity, flow, heat, ill_posed, local, papers, rates, structures, waves

__all__ = [
    "electricity",
    "flow",
    "heat",
    "ill_posed",
    "local",
    "papers",
    "rates",
    "structures",
    "waves",
]
