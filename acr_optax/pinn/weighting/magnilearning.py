"""MagniLearning in the trainer."""

import dataclasses
from typing import Any

import optax

from acr_optax.pinn.losses import Objective
from acr_optax.pinn.problem import Data, Problem


@dataclasses.dataclass(frozen=True, kw_only=True)
class Magni:
    regions: int | None = None
    time_blocks: int | None = None
    knowledge: tuple[str, ...] = ()
    judge: tuple[str, ...] | Data | None = None


def describe_magni(settings: Magni, problem: Problem) -> dict[str, Any]:
    raise NotImplementedError


class MagniRule:
    def __init__(
        self,
        settings: Magni,
        problem: Problem,
        objective: Objective,
        optimizer: optax.GradientTransformationExtraArgs,
        steps: int,
    ) -> None:
        raise NotImplementedError
