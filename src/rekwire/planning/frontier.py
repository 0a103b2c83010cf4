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

K = dict(
    dev=0.3,
    hope=1.0,
    caution=0.0,
    survey=3.0,
    prize=0,
    det=0.2,
    rdev=1.0,
    margin=0.1,
    news=0.02,
    far=1000,
    patience=2.0,
    every=2,
    cost=1e-5,
    fardev=0.0,
    route=1,
)
_WORK_PER_STEP = 500  # planning that is always affordable, in outcomes visited
_WORK_PER_PLAN = 50_000  # the fixed cost of a plan, in the same unit


class Frontier(Planner):
    """Tries every action within reach, then follows optimism where it could still matter."""

    _state = (
        "_news",
        "_planned_at",
        "_span",
        "_enough",
        "_searched",
        "_episodes",
        "_nodes",
        "_grew_in",
    )

    def attach(self, model: Any, objective: Objective, random: Random) -> None:
        if model.tally is None:
            raise BadValueError("Frontier plans from counts: use it with models.Adaptive.")
        super().attach(model, objective, random)
        self.tally: Tally = model.tally
        self._draw = jit.bind(random)
        self._hopeful: Guess | None = None
        self._news = self._span = 0.0
        self._planned_at = self._episodes = self._nodes = self._grew_in = 0
        self._enough = 1  # the tries that every reachable action is owed
        self._searched = False  # in vain, since anything last changed
        self._route: list[list[int]] = []
        self._seen: Bools = np.zeros(0, bool)
        self._cache: tuple[tuple[int, int], Forecast, dict[bool, Guess]] | None = None

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        self._route, self._searched = [], False
        if len(self.tally) > self._nodes:
            self._nodes, self._grew_in = len(self.tally), self._episodes
        self._episodes += 1
        credit = (self.tally.steps - self._planned_at) * _WORK_PER_STEP
        if self._hopeful and credit > self._hopeful.work + _WORK_PER_PLAN:
            self._hopeful = None

    def explore(self, state: Floats, stage: int, mask: Bools) -> int:
        tally = self.tally
        node = tally.enter(state, stage, mask)
        if self._hopeful is None and tally.outcomes > tally.tried:
            self._hopeful = self._replan()
        if not self._searched or self._hopeful is None or True:
            owed = owed_tries(tally.pairs.buffer, tally.stats.buffer, node, self._enough)
            if owed[mask].any():
                self._route, self._searched = [], False
                return self._draw.argmax(owed, mask)
        if (
            self._enough
            and not self._searched
            and (action := self._next_on_route(node, stage, mask)) is not None
        ):
            return action
        if self._hopeful is None:
            self._hopeful = self._replan()
        return self._draw.argmax(self._hopeful.action_values(tally, node, stage), mask)

    def notice(self, step: Transition) -> None:
        tally = self.tally
        self._news += 1 / int(tally.visits(step.state, step.stage)[step.action])
        if self._news > K["news"] * tally.tried or abs(step.reward) > 1.1 * self._span:
            self._hopeful = None

    def recommend(self, state: Floats, stage: int, mask: Bools) -> int:
        node = self.tally.find(state, stage)
        if node < 0:
            return int(mask.argmax())
        values = self._guess(careful=True)[1].action_values(self.tally, node, stage)
        return int(np.where(mask, values, -np.inf).argmax())

    def estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        if not self.tally.visits(state, stage).any():
            return 0.0
        guess, node = self._guess(careful=False)[1], self.tally.find(state, stage)
        return float(guess.action_values(self.tally, node, stage)[mask].max())

    def policy(self, tally: Tally) -> Ints:
        forecast, guess = self._guess(careful=True)
        rows = []
        for stage in range(len(guess.unknowns) if tally.staged else 1):
            unknowns = guess.unknowns[tally.stages.array + stage]
            values = guess.stage_values(forecast.tables, stage, unknowns)
            rows.append(np.where(tally.masks.array, values, -np.inf).argmax(axis=1))
        return np.array(rows)

    def state(self) -> dict[str, Any]:
        route = np.array(self._route, np.int64).reshape(-1, 2)
        return super().state() | {"hopeful": self._hopeful and vars(self._hopeful), "route": route}

    def restore(self, state: State) -> None:
        super().restore(state)
        checks.whole("enough", self._enough, 0)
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

    def _sober(self, forecast: Forecast, careful: bool, precision: float) -> Guess:
        scale = self._scale()
        outlook = np.array(
            [
                self.objective.discount,
                1e-8 * scale * careful,
                -K["caution"] * careful,
                -K["caution"] * careful,
                math.inf,
                1,
            ]
        )
        worst = self.objective.value_limits(self.tally.rewards_seen())[0]
        return forecast.plan(outlook, worst, precision * scale)

    def _guess(self, careful: bool) -> tuple[Forecast, Guess]:
        version = self.tally.steps, len(self.tally)
        if self._cache is None or self._cache[0] != version:
            self._cache = version, Forecast(self.tally, literal=True), {}
        _, forecast, guesses = self._cache
        if careful not in guesses:
            guesses[careful] = self._sober(forecast, careful, 2e-8)
        return forecast, guesses[careful]

    def _replan(self) -> Guess:
        tally, objective, scale = self.tally, self.objective, self._scale()
        forecast = Forecast(tally, literal=objective.deterministic)
        sober = self._sober(forecast, False, 1e-4)
        best = sober.values.max(axis=1)[sober.row(np.arange(len(sober.unknowns)))]
        finding = self._episodes < K["patience"] * self._grew_in + 6
        since = self._episodes - self._grew_in
        far = (
            self._episodes % K["every"] == 0
            if finding
            else math.isqrt(since) ** 2 == since and tally.outcomes > tally.tried
        )
        margin = scale * (K["far"] if far else K["margin"])
        prize = max(margin, scale * K["prize"])
        tops = np.maximum(best, tally.rewards_seen()[1]) + prize
        flat = tally.rewards_seen()[0] == tally.rewards_seen()[1]
        rounds = self._episodes / max(tally.tried, 1)
        self._enough = 1 + int(
            min(0.3 * rounds, K["survey"] * math.sqrt(forecast.random_share * rounds))
        )
        if finding and forecast.shares[0] < K["det"] and self._enough == 1:
            self._enough = 0
        outlook = np.array(
            [
                objective.discount,
                K["cost"] * margin,
                0 if far or flat else K["dev"],
                K["rdev"],
                prize - margin,
                self._enough,
            ]
        )
        hopeful = forecast.plan(outlook, tops, 1e-4 * margin)
        hopeful.work += sober.work
        self._news, self._planned_at = 0.0, tally.steps
        self._span = max(map(abs, tally.rewards_seen()))
        return hopeful
