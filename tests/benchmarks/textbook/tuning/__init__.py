"""The half to work on."""

from . import electricity, flow, heat, ill_posed, papers, rates, structures, waves

__all__ = ["electricity", "flow", "heat", "ill_posed", "papers", "rates", "structures", "waves"]
