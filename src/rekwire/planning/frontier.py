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
from rekwire.planning.finite.advice import Advice
from rekwire.planning.finite.guess import Forecast, Guess
from rekwire.planning.finite.routes import find_route, owed_tries
from rekwire.planning.finite.tally import Tally

# Optimism: how far an unknown beats the best state known, in units of the rewards' range.
_NEAR_MARGIN, _FAR_MARGIN = 0.1, 1000.0
_MODESTY = 0.2  # the share of its optimism that a modest plan keeps
_FAR_EVERY = 3  # episodes, while new states turn up
_NEWS = 0.05  # replan when Σ 1/visits over the steps since the plan passes this share of the pairs
_GROWTH = 1.03  # in the number of states, to count as finding more
_WORK_PER_STEP = 500  # planning that is always affordable, in outcomes visited
_MOST_WORK_PER_STEP = 3000  # however much news there is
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
        "_hope",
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
        self._far, self._hope = False, 1.0
        self._searched = False  # for an owed try, and in vain
        self._route: list[list[int]] = []
        self._seen: Bools = np.zeros(0, bool)
        self._advice: Advice | None = None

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
        if abs(step.reward) > 1.1 * self._span or (
            self._hopeful
            and self._news > _NEWS * tally.tried
            and (tally.steps - self._planned_at) * _MOST_WORK_PER_STEP > self._hopeful.work
        ):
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
        return self._advise().policy()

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

    def _advise(self) -> Advice:
        if self._advice is None or self._advice.version != self.tally.version:
            self._advice = Advice(self.tally)
        return self._advice

    def _is_finding(self) -> bool:
        """Whether new states turned up in the later half of the run."""
        return self._episodes < 2 * self._grew_in + 3 * _FAR_EVERY

    def _should_range_far(self) -> bool:
        """Often while finding; after that ever more rarely, if the world is random."""
        if self._is_finding() and self._hope > 0.5:
            return self._episodes % _FAR_EVERY == 0
        quiet = self._episodes - self._grew_in
        return math.isqrt(quiet) ** 2 == quiet and self.tally.outcomes > self.tally.tried

    def _tries_owed(self, forecast: Forecast) -> int:
        # Even an action that looks settled is retried, ever more rarely, in case it hides a prize.
        rounds = self._episodes / max(self.tally.tried, 1)
        retries = int(min(0.3 * rounds, 3 * math.sqrt(forecast.random_share * rounds)))
        # Where all is noisy an untried action is much like its siblings, so new states come first.
        can_wait = self._is_finding() and forecast.shares[0] < 0.2
        return 0 if can_wait and not retries else 1 + retries

    def _replan(self) -> Guess:
        tally, objective = self.tally, self.objective
        forecast = Forecast(tally, literal=objective.deterministic)
        lowest, highest = tally.rewards_seen()
        self._news, self._planned_at, self._span = 0.0, tally.steps, max(-lowest, highest)
        # Where actions have a great many outcomes, one more seldom leads anywhere new.
        hope = self._hope = 1 - float(forecast.shares[-1])
        self._far, self._enough = self._should_range_far(), self._tries_owed(forecast)
        margin = forecast.scale * (_FAR_MARGIN if self._far else _NEAR_MARGIN)
        boldness = carried = 0.0
        if lowest < highest and not self._far:
            samples = tally.steps / tally.tried
            boldness = min(max(0.75 * math.log(samples / 10), 1.0), 3.0)
            # Modest plans find a good habit soonest; later, hopeful ones escape a poor one.
            doubting = self._episodes % 2 and 2 * self._episodes > tally.tried
            share = 1.0 if doubting else _MODESTY
            hope = carried = share * hope
        unknowns, work = np.full(objective.horizon or 1, highest + margin), 0
        if lowest or highest:
            sober = forecast.sober_plan(precision=1e-3)
            best = sober.values.max(axis=1)[sober.row(np.arange(len(unknowns)))]
            unknowns, work = np.maximum(unknowns, best + margin), sober.work
        step_cost = 1e-5 * margin
        outlook = np.array([objective.discount, step_cost, self._enough, hope, carried, boldness])
        hopeful = forecast.plan(outlook, unknowns, 10 * step_cost)
        hopeful.work += work
        return hopeful
