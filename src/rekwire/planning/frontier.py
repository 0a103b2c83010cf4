"""The planner that explores a finite problem with nothing to tune."""

import math
from typing import Any

import numpy as np

from rekwire.core import checks, jit
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.objective import Objective
from rekwire.core.random import Random
from rekwire.core.saveable import State, saved_array
from rekwire.core.transition import Transition
from rekwire.planning.base import Planner
from rekwire.planning.finite.guess import Forecast, Guess
from rekwire.planning.finite.routes import find_route, owed_tries
from rekwire.planning.finite.tally import Tally

K = dict(pw=2, every=2, dev=0.3, margin=0.1, far=1000, news=0.02)
_GROWTH = 1.03  # in the number of states, to count as finding more
_WORK_PER_STEP = 500  # planning that is always affordable, in outcomes visited
_WORK_PER_PLAN = 50_000  # the fixed cost of a plan, in the same unit


class Frontier(Planner):
    """Tries every action within reach, then follows optimism where it could still matter.

    Three habits, in order of priority:
    1. It walks the shortest way to any action that is owed a try.
    2. In some episodes it ranges *far*: finding anything new outweighs all known rewards.
    3. Otherwise it follows a plan that is mildly optimistic about outcomes not yet seen.
    """

    _state = (
        "_news",
        "_planned_at",
        "_span",
        "_enough",
        "_searched",
        "_episodes",
        "_nodes",
        "_grew_in",
        "_far",
    )

    def attach(self, model: Any, objective: Objective, random: Random) -> None:
        if model.tally is None:
            raise BadValueError("Frontier plans from counts: use it with models.Adaptive.")
        super().attach(model, objective, random)
        self.tally: Tally = model.tally
        self._draw = jit.bind(random)
        self._hopeful: Guess | None = None
        self._news = 0.0  # Σ 1/visits over the steps since the plan
        self._span = 0.0  # the largest size of a reward, when the plan was made
        self._planned_at = self._episodes = self._nodes = self._grew_in = 0
        self._enough = 1  # the tries that an action is owed while it shows no randomness
        self._far = False
        self._searched = False  # for an owed try, and in vain
        self._route: list[list[int]] = []
        self._seen: Bools = np.zeros(0, bool)
        self._advice: _Advice | None = None

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        self._route, self._searched = [], False
        if len(self.tally) > _GROWTH * self._nodes:
            self._nodes, self._grew_in = len(self.tally), self._episodes
        self._episodes += 1
        if self._hopeful:
            spare = (self.tally.steps - self._planned_at) * _WORK_PER_STEP - self._hopeful.work
            if spare > (
                -_WORK_PER_PLAN if self._far != self._should_range_far() else _WORK_PER_PLAN
            ):
                self._hopeful = None

    def explore(self, state: Floats, stage: int, mask: Bools) -> int:
        tally = self.tally
        node = tally.enter(state, stage, mask)
        if self._hopeful is None and tally.outcomes > tally.tried:
            self._hopeful = self._replan()  # in a random world the plan decides what is owed
        if self._enough:
            owed = owed_tries(tally.pairs.buffer, tally.stats.buffer, node, mask, self._enough)
            if any(owed.tolist()):
                self._route, self._searched = [], False
                return self._draw.argmax(owed, mask)
            if not self._searched and (action := self._follow_route(node, stage, mask)) is not None:
                return action
        if self._hopeful is None:
            self._hopeful = self._replan()
        return self._draw.argmax(self._hopeful.action_values(tally, node, stage), mask)

    def notice(self, step: Transition) -> None:
        tally = self.tally
        self._news += 1 / tally.latest_visits
        if self._news > K["news"] * tally.tried or abs(step.reward) > 1.1 * self._span:
            self._hopeful = None

    def recommend(self, state: Floats, stage: int, mask: Bools) -> int:
        node = self.tally.find(state, stage)
        if node < 0:
            return int(mask.argmax())
        return int(np.where(mask, self._advise().action_values(node, stage), -np.inf).argmax())

    def estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        if not self.tally.visits(state, stage).any():
            return 0.0
        return float(self._advise().action_values(self.tally.find(state, stage), stage)[mask].max())

    def policy(self, tally: Tally) -> Ints:
        advice, stages = self._advise(), range(self.objective.horizon or 1) if tally.staged else [0]
        masked = (np.where(tally.masks.array, advice.table(stage), -np.inf) for stage in stages)
        return np.array([values.argmax(axis=1) for values in masked])

    def state(self) -> dict[str, Any]:
        route = np.array(self._route, np.int64).reshape(-1, 2)
        return super().state() | {"hopeful": self._hopeful and vars(self._hopeful), "route": route}

    def restore(self, state: State) -> None:
        super().restore(state)
        checks.whole("enough", self._enough, 0)
        checks.whole("grew_in", self._grew_in, 0, self._episodes)
        route = saved_array("route", state["route"], np.int64, (None, 2))
        saved_array("route", route[:, 1], np.int64, (None,), (0, self.tally.task.actions.count - 1))
        self._route = route.tolist()
        if state["hopeful"] is not None:
            self._hopeful = Guess.restored(self.tally, state["hopeful"])

    def _follow_route(self, node: int, stage: int, mask: Bools) -> int | None:
        tally = self.tally
        if not (self._route and self._route[-1][0] == node and mask[self._route[-1][1]]):
            if len(self._seen) < len(tally):
                self._seen = np.zeros(2 * len(tally), bool)
            steps = (self.objective.horizon or tally.task.horizon or 2**62) - stage
            self._route = find_route(
                *tally.arrays(), tally.masks.array, node, steps, self._enough, self._seen
            ).tolist()
        self._searched = not self._route
        return self._route.pop()[1] if self._route else None

    def _advise(self) -> "_Advice":
        if self._advice is None or self._advice.version != self.tally.version:
            self._advice = _Advice(self.tally)
        return self._advice

    def _is_finding(self) -> bool:
        """Whether new states turned up in the later half of the run."""
        return self._episodes < 2 * self._grew_in + 3 * K["every"]

    def _should_range_far(self) -> bool:
        """Every other episode while finding; after that ever more rarely, if the world is random."""
        if self._is_finding():
            return self._episodes % K["every"] == 0
        quiet = self._episodes - self._grew_in
        return math.isqrt(quiet) ** 2 == quiet and self.tally.outcomes > self.tally.tried

    def _replan(self) -> Guess:
        tally, objective = self.tally, self.objective
        forecast = Forecast(tally, literal=objective.deterministic)
        sober = forecast.sober_plan(precision=1e-4)
        lowest, highest = tally.rewards_seen()
        far = self._far = self._should_range_far()
        # Even an action that looks settled is retried, ever more rarely, in case it hides a prize.
        rounds = self._episodes / max(tally.tried, 1)
        self._enough = 1 + int(min(0.3 * rounds, 3 * math.sqrt(forecast.random_share * rounds)))
        if self._is_finding() and self._enough == 1 and forecast.shares[0] < 0.2:
            self._enough = 0  # where all is noisy, an untried action is much like its siblings
        margin = forecast.scale * (K["far"] if far else K["margin"])
        best = sober.values.max(axis=1)[sober.row(np.arange(len(sober.unknowns)))]
        boldness = K["dev"] * math.log1p(self._episodes / 30)
        if far or lowest == highest:
            boldness = 1e-9
        # Where each state has a great many outcomes, one more seldom leads anywhere new.
        hope = min(1.0, 12 * len(tally) / max(tally.outcomes, 1)) ** K["pw"]
        outlook = np.array([objective.discount, 1e-5 * margin, self._enough, hope, boldness])
        hopeful = forecast.plan(outlook, np.maximum(best, highest) + margin, 1e-4 * margin)
        hopeful.work += sober.work
        self._news, self._planned_at = 0.0, tally.steps
        self._span = max(-lowest, highest)
        return hopeful


class _Advice:
    """The plan with no optimism, for a tally as it is now."""

    def __init__(self, tally: Tally) -> None:
        self.tally, self.version = tally, tally.version
        self.forecast = Forecast(tally, literal=True)
        self.guess = self.forecast.sober_plan(precision=2e-9)

    def action_values(self, node: int, stage: int) -> Floats:
        moves, sums = self.forecast.tables
        unknowns = self.guess.unknowns[stage if self.tally.objective.horizon else 0 :]
        values: Floats = self.guess.stage_values((moves, sums[node : node + 1]), stage, unknowns)[0]
        return values

    def table(self, stage: int) -> Floats:
        unknowns = self.guess.unknowns[self.tally.stages.array + stage]
        return self.guess.stage_values(self.forecast.tables, stage, unknowns)
