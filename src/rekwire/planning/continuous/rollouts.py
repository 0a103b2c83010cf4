"""The planners that `KwikRmax` pairs with a model of a continuous system."""

import math
from dataclasses import replace
from typing import Any

from rekwire.core import checks
from rekwire.core.arrays import Bools, Floats
from rekwire.core.errors import BadValueError
from rekwire.core.jit import bind
from rekwire.core.objective import Objective
from rekwire.core.random import Random
from rekwire.core.saveable import State
from rekwire.core.threads import one_thread
from rekwire.planning.base import Planner
from rekwire.planning.continuous.greedy import Estimates
from rekwire.planning.continuous.lookahead import Lookahead
from rekwire.planning.continuous.network import Network, NetworkValues, improve
from rekwire.planning.continuous.simulator import Problem, Simulator, Values
from rekwire.planning.continuous.table import Table, ticks_per_axis

OPTIMISM = 4.0  # an unknown state's bonus while exploring, in ranges of the reward
CAUTION = 0.3  # its penalty otherwise, in deviations of the reward
DITHER = 0.02  # random actions keep a policy's effects apart from its states'
WIDE_SEARCHES = 3
FULL_EFFORT_ROWS = 400
MIN_TICKS = 24
MAX_GRID_COLUMNS = 6


class Rollouts(Planner):
    """Simulates each action a few steps ahead, and scores the arrival by a value function.

    That function is a table where few coordinates allow a fine one, and else a small network.
    Exploring episodes are paid for reaching states that the model does not know; the others,
    and the recommended policy, are charged a little for it. It promises nothing.
    """

    _state = ("_episodes", "_explored", "_searches", "_exploring")

    def __init__(self) -> None:
        self._episodes = self._explored = 0
        self._searches = 0  # exploring episodes that had something better to do
        self._exploring = True
        # By whether they explore: the network last acted on, and the fit that it was trained for.
        self._networks: dict[bool, tuple[Network, int]] = {}
        self._plans: dict[bool, Lookahead] = {}
        self._estimates: tuple[Lookahead, Estimates] | None = None

    def attach(self, model: Any, objective: Objective, random: Random) -> None:
        if not hasattr(model, "simulator"):
            raise BadValueError(
                f"{type(self).__name__} needs a model that simulates, such as models.Dynamics; "
                f"leave the planner out to get the one that suits {type(model).__name__}."
            )
        super().attach(model, objective, random)
        self._draw = bind(random)

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        world = self.model.simulator()
        self._plans.pop(True, None)  # its bonus may be about to change
        self._episodes += 1
        if world is None:
            self._exploring = True
        else:
            # A table can search its whole space; past a few coordinates no search ever ends.
            rate = 2.5 if self._tabulates(self._problem(world, False)) else 1.1
            due = min((self._episodes + 1) / 2, rate * math.sqrt(self._episodes))
            self._exploring = not world.informed or self._explored + 1 <= due
            self._searches += self._exploring and world.informed
        self._explored += self._exploring

    def explore(self, state: Floats, stage: int, mask: Bools) -> int:
        world = self.model.simulator()
        untried = mask & self.model.untried()
        if world is None or untried.any() or self._draw.uniform() < DITHER:
            return self._draw.argmax(untried.astype(float), mask)
        exploring = self._exploring or not world.informed
        plan = self._plan(world, exploring)
        if isinstance(plan.values, NetworkValues):
            self._networks[exploring] = plan.values.network, self.model.fits
        scores = plan.scores(world.locate(state, stage), self._steps_left(stage), mask)
        return self._draw.argmax(scores, mask)

    def recommend(self, state: Floats, stage: int, mask: Bools) -> int:
        if (world := self.model.simulator()) is None:
            return int(mask.argmax())
        plan = self._plan(world, False)
        return int(plan.scores(world.locate(state, stage), self._steps_left(stage), mask).argmax())

    def estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        if (world := self.model.simulator()) is None:
            return 0.0
        plan = self._plan(world, False)
        if self._estimates is None or self._estimates[0] is not plan:
            with one_thread():
                self._estimates = (
                    plan,
                    Estimates(plan.problem, plan.values, self.objective.discount),
                )
        return self._estimates[1](world.locate(state, stage), self._steps_left(stage))

    def _plan(self, world: Simulator, exploring: bool) -> Lookahead:
        """A function of the simulator and the networks acted on, whenever it is first asked for."""
        plan = self._plans.get(exploring)
        if plan is None or plan.problem.world is not world:
            problem = self._problem(world, exploring)
            with one_thread():
                values = self._values(problem, exploring)
            deep = not exploring and not (world.noisy and isinstance(values, Table))
            plan = self._plans[exploring] = Lookahead(problem, values, deep)
        return plan

    def _values(self, problem: Problem, exploring: bool) -> Values:
        # A model of a few rows is soon replaced, and deserves little planning.
        effort = min(1.0, 0.1 + len(problem.world.visited) / FULL_EFFORT_ROWS)
        if self._tabulates(problem):
            return Table(problem, effort * (0.3 if exploring else 1.0))
        network, fit = self._networks.get(exploring, (None, -1))
        if network is None or fit != self.model.fits or not network.suits(problem.world):
            network = improve(problem, network, effort * (0.5 if exploring else 1), self.model.fits)
        return NetworkValues(network, problem.world)

    def _tabulates(self, problem: Problem) -> bool:
        return ticks_per_axis(problem) >= MIN_TICKS

    def _problem(self, world: Simulator, exploring: bool) -> Problem:
        horizon = self._steps_left(0)
        # A slight discount keeps a plan from putting off a prize until the last step.
        discount = min(max(self.objective.discount, 1e-9), 1 - 0.25 / max(horizon, 25))
        problem = Problem(world, horizon, discount, -CAUTION * world.reward_spread)
        if not exploring:
            return problem
        # In many coordinates something is always unknown, and the far fringe is seldom worth it.
        local = world.informed and self._searches > WIDE_SEARCHES and not self._tabulates(problem)
        return replace(
            problem, bonus=world.reward_spread if local else OPTIMISM * world.reward_range
        )

    def _steps_left(self, stage: int) -> int:
        if self.objective.horizon is None:
            return math.ceil(5 / (1 - self.objective.discount))
        return self.objective.horizon - stage

    def state(self) -> dict[str, Any]:
        networks = [[key, net.state(), fit] for key, (net, fit) in sorted(self._networks.items())]
        return super().state() | {"networks": networks}

    def restore(self, state: State) -> None:
        super().restore(state)
        checks.whole("explored", self._explored, 0, checks.whole("episodes", self._episodes, 0))
        for exploring, network, fit in state["networks"]:
            pair = Network.restored(network), checks.whole("fit", fit, 0)
            self._networks[checks.flag("exploring", exploring)] = pair


class Grid(Rollouts):
    """`Rollouts` that always keeps its values in a table, for up to six columns.

    Its plan depends on the model alone. Past three coordinates the table is coarse.
    """

    def attach(self, model: Any, objective: Objective, random: Random) -> None:
        if model.task.observations.size > MAX_GRID_COLUMNS:
            raise BadValueError(
                f"Observations have {model.task.observations.size} numbers, and Grid takes up to "
                f"{MAX_GRID_COLUMNS}. Use Rollouts, the default planner."
            )
        super().attach(model, objective, random)

    def _tabulates(self, problem: Problem) -> bool:
        return True
