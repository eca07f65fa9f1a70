"""From the options of `train` to its stages and blocks, with every check that needs no training."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from acr_optax.pinn._core import checks, memory, precision
from acr_optax.pinn._core.programs import Compiled
from acr_optax.pinn._folder import checkpoints, identity
from acr_optax.pinn._loss import blocks, interfaces, jumps, review, weighting
from acr_optax.pinn._loss.conditions import Block
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._loss.symbol import Symbol
from acr_optax.pinn._methods.descent import Descent
from acr_optax.pinn._methods.gauss_newton import Finish
from acr_optax.pinn._methods.stage import Stage, first_params
from acr_optax.pinn._methods.units import Units, find_units
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import BlockParams, Layout, Params
from acr_optax.pinn._model.modules import is_nnx
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.start import Start

_FIXED_OPTIONS = ("batch_size", "seed", "seeds", "sampling", "march", "units")


class Phase(NamedTuple):
    """One stage on one block of time. `option` is the name that sets its steps."""

    block: int
    stage: Stage
    option: str
    log_every: int
    checkpoint_every: int

    def next_stop(self, done: int) -> int:
        """The step at which the next compiled call ends: for a row of metrics or a checkpoint."""
        intervals = (self.log_every, self.checkpoint_every, self.stage.steps)
        return min((done // interval + 1) * interval for interval in intervals)


class Plan:
    def __init__(
        self,
        problem: Problem,
        model: Any,
        optimizer: optax.GradientTransformation,
        options: Options,
        units: Units | None = None,
        init: Any = None,
    ) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"problem must be a pinn.Problem, got {problem!r}")
        if problem.costs or problem.bounds or problem.notation.laws:
            raise ValueError(
                "train takes no costs, bounds or laws, since it weighs all terms alike; use solve"
            )
        if not hasattr(optimizer, "update"):
            raise TypeError("optimizer must be an Optax transformation: acr_optax.soap(3e-3)")
        self.problem = problem
        self.options = options
        self.seeds = options.seed + np.arange(options.seeds, dtype=np.int32)
        self.network = Network(Layout.of(problem), model, problem.transforms)
        self.frames = blocks.equal_frames(self.network.layout, options.march)
        whole = blocks.whole(problem, self.network, options.batch_size)
        interfaces.review(problem, whole.conditions)
        self.objective = self._in_blocks(whole, options.batch_size)
        self.start = None
        if init is not None:
            self.start = Start(init, self.network, options.march, options.seeds)
        self.units = units or self._units()
        if self.units:
            self._use(self.units)
        self.rules = self._rules(optax.with_extra_args_support(optimizer))

        descent = Descent(self.objective, self.rules, options.sampling, options.steps, optimizer)
        phases = [Phase(0, descent, "steps", options.log_every, options.checkpoint_every)]
        if settings := options.polish:
            larger = blocks.whole(problem, self.network, settings.batch_size)
            larger = self._in_blocks(larger, settings.batch_size)
            finish = Finish(larger, self.rules, options.sampling, settings)
            phases.append(Phase(0, finish, "polish.steps", log_every=10, checkpoint_every=100))
        self.phases = [
            phase._replace(block=block) for block in range(options.march) for phase in phases
        ]

        draw = functools.partial(first_params, self.network)
        self._first_params = Compiled(draw)
        self._shapes = jax.eval_shape(draw, self.seeds, 0)
        self.state_shapes = {phase.stage: self._checked_shapes(phase.stage) for phase in phases}
        review.warn_of_mistakes(whole, precision.ambient())
        with precision.on_host():
            if jump := jumps.find_jump(Symbol(problem, whole.conditions)):
                checks.warn(jumps.JUMP.format(**jump))
        if options.march > 1:
            self._review_blocks(whole)
        if options.seeds > 1 and is_nnx(model) and init is None:
            checks.warn(
                "an NNX model brings its own weights, so all members start from the same ones and "
                "differ only in their points; a linen model starts each from its seed"
            )

    def block(self, number: int, earlier: Sequence[BlockParams]) -> Block:
        """`earlier` begins with the blocks before it."""
        depth = self.options.march - 1 if blocks.reads_other_times(self.objective) else 1
        frame = self.frames[number]
        # A view of one zero, which costs nothing even for a model that is about to be refused.
        zeros = jax.tree.map(
            lambda a: np.broadcast_to(np.zeros((), a.dtype), a.shape), self._shapes
        )
        return blocks.block_of(
            self.objective, frame, earlier[:number] or [BlockParams(zeros, frame)], depth
        )

    def first_params(self, block: int) -> Params:
        return jax.device_get(self._first_params(self.seeds, np.int32(block)))

    def starting_params(self, block: int, earlier: Sequence[BlockParams]) -> Params:
        """`earlier` has the blocks before it."""
        if self.start and block < len(self.start.networks):
            return self.start.params(block, self.frames[block])
        is_warm = self.options.warm_start
        if is_warm is None:  # a finish leaves large weights that cancel, which are a poor start
            is_warm = not self.options.polish
        return earlier[-1].params if earlier and is_warm else self.first_params(block)

    def manifest(self, config: Mapping[str, Any] | None) -> tuple[Any, Mapping[str, Any]]:
        """What a folder holds of the plan: its part of `run.json`, and `config.yaml`."""
        options = self.options
        model = self.network.model
        rules = {"balance": None, "weighting": None, "causal": False, "pseudo_time": False}
        rules |= {name: v for rule in self.rules.values() for name, v in rule.settings.items()}
        polish = options.polish and vars(options.polish)
        sections = {"weighting": rules["weighting"], "polish": polish}
        config = config or {"model": identity.settings_of(model), **vars(options), **sections}
        state = self.state_shapes[self.phases[0].stage]
        optimizer = config.get("optimizer", {})
        manifest = {
            "model": identity.settings_of(model) if identity.is_built_in(model) else None,
            "march": options.march,
            "units": self.units and self.units.plain(),
            "polish": {"polish.batch_size": options.polish and options.polish.batch_size},
            "identity": {
                "the driver": "train",
                **identity.of_model(self.network),
                **{name: getattr(options, name) for name in _FIXED_OPTIONS},
                "init": self.start and [checkpoints.checksum(self.start.networks)],
                **rules,
                **{f"optimizer.{key}": optimizer.get(key) for key in ("name", "rectifier")},
                "the model's parameters": identity.shapes(state.params),
                "the optimizer": identity.shapes(state.method.optimizer),
            },
        }
        return manifest, config

    def _units(self) -> Units | None:
        """Earlier weights keep the offsets and scales that they were trained with."""
        found = find_units(self.problem) if self.options.units else None
        frame = self.start and self.start.frame
        if frame and found:
            return found._replace(frame=frame._replace(units=found.frame.units))
        if frame and (np.any(frame.offsets) or np.any(frame.scales != 1)):
            return Units(frame, {}, is_zero=False)
        return found

    def _use(self, units: Units) -> None:
        layout = self.network.layout
        scales = dict(units.scales)
        self.frames = [units.frame._replace(low=f.low, high=f.high) for f in self.frames]
        if self.options.march > 1:
            sizes = dict(zip(layout.fields, units.frame.scales, strict=True))
            length = np.ptp(layout.window(self.frames[0])) / 2
            state = blocks.state_of_system(self.objective)
            scales[blocks.HANDOVER] = np.array(
                [length ** len(request.axes) / sizes[request.field] for request in state]
            )
        self.objective = self.objective.at(Block(units.frame, scales=scales))

    def _in_blocks(self, whole: Objective, batch_size: int) -> Objective:
        if self.options.march == 1:
            return whole
        windows = [self.network.layout.window(frame) for frame in self.frames]
        return blocks.marched(self.problem, whole, windows, self.options.march_weight, batch_size)

    def _rules(self, optimizer: Any) -> dict[str, weighting.Weighting]:
        options = self.options
        objective = self.objective
        rules = {}
        if options.balance is not None:
            rules["balance"] = weighting.Balance(objective, options.balance, options.balance_every)
        if options.causal is not None:
            rules["causal"] = weighting.Causal(objective, options.causal, options.causal_blocks)
        if options.pseudo_time:
            rules["pseudo_time"] = weighting.PseudoTime(
                self.problem, objective, options.balance_every
            )
        if options.weighting is not None:
            rules["magni"] = weighting.MagniRule(
                options.weighting, self.problem, objective, optimizer, options.steps
            )
        return rules

    def _checked_shapes(self, stage: Stage) -> Any:
        memory.require(self.options.march * memory.bytes_of(self._shapes), stage.purpose)
        shapes = stage.state_shapes(self.seeds, self.block(0, []), self._shapes)
        # The state is held twice, and gradients and updates take about as much again.
        need = 3 * memory.bytes_of(shapes) + self.options.seeds * stage.working_bytes()
        memory.require(need, stage.purpose)
        return shapes

    def _review_blocks(self, whole: Objective) -> None:
        layout = self.network.layout
        windows = [tuple(map(float, layout.window(frame))) for frame in self.frames]
        for name in review.reading_ahead(whole, [stop for _, stop in windows[:-1]]):
            checks.warn(
                f"term {name!r} reads times beyond its own block, which are not solved yet and "
                "are extrapolated; use march=1"
            )
        timeless = [name for name, axes in layout.fields.items() if TIME not in axes]
        if not (shared := ", ".join([*layout.guesses, *timeless])):
            return
        terms = self.objective.conditions.values()
        data = [term for term in terms if term.measured and term.weight]
        for start, stop in windows if data and layout.guesses else []:
            if not any(term.supply is None or term.supply(start, stop)[1] for term in data):
                raise ValueError(
                    f"march fits {shared} in each block of time, and there are no data from "
                    f"{TIME} = {start:g} to {stop:g}; use fewer blocks"
                )
        checks.warn(
            f"march fits {shared} anew in each block of time, so run.unknowns rests on the last "
            "block's data alone; the summary has every block's, and march=1 fits all the data"
        )
