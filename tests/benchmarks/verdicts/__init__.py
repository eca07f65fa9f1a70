"""Problems that tempt `solve` into a wrong verdict, each stated as a user would state it."""

from . import (
    branches,
    conditioning,
    conditions,
    constants,
    contradictions,
    growth,
    jumps,
    narrow,
    resonance,
    scales,
    singular,
    systems,
)
from .traps import TRAPS, Trap

__all__ = [
    "TRAPS",
    "Trap",
    "branches",
    "conditioning",
    "conditions",
    "constants",
    "contradictions",
    "growth",
    "jumps",
    "narrow",
    "resonance",
    "scales",
    "singular",
    "systems",
]
