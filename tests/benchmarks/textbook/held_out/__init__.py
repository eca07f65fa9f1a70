"""The half to report on. Do not read it while working on the solver."""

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
