"""Textbook problems as a new user would state them: own units, no weights and no transforms.

`tuning` is for working on the solver. `held_out` is for reporting on it, and stays a fair test only
while no choice in the solver is made by reading it or by trying its problems one by one.
"""

from . import held_out, tuning
from .cases import CASES, Case

__all__ = ["CASES", "Case", "held_out", "tuning"]
