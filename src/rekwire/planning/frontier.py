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
from rekwire.planning.finite.guess import Guess
from rekwire.planning.finite.outcomes import VISITS
from rekwire.planning.finite.randomness import fit_randomness
from rekwire.planning.finite.routes import find_route
from rekwire.planning.finite.tally import Tally

K = dict(dev=1.0, hope=0.3, caution=0.0, fear=0.0, survey=1.0, margin=1.0, news=0.02, alpha=1.0)
_WORK_PER_STEP = 500  # planning that is always affordable, in outcomes visited
_WORK_PER_PLAN = 200_000  # the fixed cost of a plan, in the same unit


class Frontier(Planner):
    """Tries every action within reach, then follows optimism where it could still matter."""

    _state = ("_news", "_planned_at", "_work", "_span", "_enough", "_searched")

    def attach(self, model: Any, objective: Objective, random: Random) -> None:
        if model.tally is None:
            raise BadValueError("Frontier plans from counts: use it with models.Adaptive.")
        super().attach(model, objective, random)
        self.tally: Tally = model.tally
        self._draw = jit.bind(random)
        self._hopeful: Guess | None = None
        self._news = self._span = 0.0
        self._planned_at = self._work = 0
        self._enough = 1  # the tries that every reachable action is owed
        self._searched = False  # in vain, since anything last changed
        self._route: list[list[int]] = []
        self._seen: Bools = np.zeros(0, bool)
        self._cache: dict[str, tuple[tuple[int, int], Guess]] = {}

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        self._route, self._searched = [], False
        if (self.tally.steps - self._planned_at) * _WORK_PER_STEP > self._work + _WORK_PER_PLAN:
            self._hopeful = None

    def explore(self, state: Floats, stage: int, mask: Bools) -> int:
        tally = self.tally
        node = tally.enter(state, stage, mask)
        visits = tally.pairs.buffer[node, :, VISITS]
        if min(visits[mask].tolist()) < self._enough:
            self._route, self._searched = [], False
            return self._draw.argmax(-1.0 * visits, mask)
        if not self._searched and (action := self._next_on_route(node, stage, mask)) is not None:
            return action
        if self._hopeful is None:
            self._hopeful = self._replan()
        return self._draw.argmax(self._hopeful.action_values(node, stage), mask)

    def notice(self, step: Transition) -> None:
        tally = self.tally
        self._news += 1 / int(tally.visits(step.state, step.stage)[step.action])
        if self._news > K["news"] * tally.tried or abs(step.reward) > 1.1 * self._span:
            self._hopeful = None

    def recommend(self, state: Floats, stage: int, mask: Bools) -> int:
        node = self.tally.find(state, stage)
        if node < 0:
            return int(mask.argmax())
        return int(
            np.where(mask, self._guess("careful").action_values(node, stage), -np.inf).argmax()
        )

    def estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        guess, node = self._guess("neutral"), self.tally.find(state, stage)
        if node >= 0 and self.tally.pairs.buffer[node, :, VISITS].any():
            return float(guess.action_values(node, stage)[mask].max())
        return 0.0

    def policy(self, tally: Tally) -> Ints:
        guess = self._guess("careful")
        stages = range(len(guess.unknowns) if tally.staged else 1)
        return np.array([guess.best_actions(stage) for stage in stages])

    def state(self) -> dict[str, Any]:
        hopeful = self._hopeful and self._hopeful.state()
        route = np.array(self._route, np.int64).reshape(-1, 2)
        return super().state() | {"hopeful": hopeful, "route": route}

    def restore(self, state: State) -> None:
        super().restore(state)
        checks.whole("enough", self._enough)
        route = saved_array("route", state["route"], np.int64, (None, 2))
        saved_array("route", route[:, 1], np.int64, (None,), (0, self.tally.task.actions.count - 1))
        self._route = route.tolist()
        if state["hopeful"] is not None:
            self._hopeful = Guess.restored(self.tally, state["hopeful"])

    def _next_on_route(self, node: int, stage: int, mask: Bools) -> int | None:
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

    def _scale(self) -> float:
        low, high = self.tally.rewards_seen()
        return max(high, 0.0) - min(low, 0.0) or 1.0

    def _guess(self, attitude: str) -> Guess:
        tally, objective = self.tally, self.objective
        version = tally.steps, len(tally)
        if attitude not in self._cache or self._cache[attitude][0] != version:
            share, novelty, variance = fit_randomness(tally.pairs.array, tally.stats.array)
            if tally.outcomes == tally.tried:
                share = 0.0
            careful, scale = attitude == "careful", self._scale()
            outlook = np.array(
                [
                    share,
                    novelty * K["alpha"],
                    variance,
                    objective.discount,
                    1e-8 * scale * careful,
                    -K["caution"] * careful,
                    0,
                    1,
                ]
            )
            worst = objective.value_limits(tally.rewards_seen())[0]
            self._cache[attitude] = version, Guess.plan(tally, outlook, worst, 2e-8 * scale)
        return self._cache[attitude][1]

    def _replan(self) -> Guess:
        tally, objective, scale = self.tally, self.objective, self._scale()
        share, novelty, variance = fit_randomness(tally.pairs.array, tally.stats.array)
        if objective.deterministic and not objective.refuted:
            share = 0.0
        outlook = np.array([share, novelty * K["alpha"], variance, objective.discount, 0, 0, 0, 1])
        worst = objective.value_limits(tally.rewards_seen())[0]
        neutral = Guess.plan(tally, outlook, worst, 1e-4 * scale)
        best = neutral.values.max(axis=1)[[neutral.row(stage) for stage in range(len(worst))]]
        tops = np.maximum(best, tally.rewards_seen()[1]) + K["margin"] * scale
        self._enough = 1 + int(K["survey"] * math.sqrt(share * tally.steps / max(tally.tried, 1)))
        outlook = outlook.copy()
        outlook[4:] = 1e-5 * scale, K["dev"], K["hope"], self._enough
        hopeful = Guess.plan(tally, outlook, tops, 1e-4 * scale)
        self._news, self._planned_at, self._work = 0.0, tally.steps, neutral.work + hopeful.work
        self._span = max(map(abs, tally.rewards_seen()))
        return hopeful
