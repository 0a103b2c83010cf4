"""The planner that explores a finite problem with nothing to tune."""

import math
from typing import Any, ClassVar

import numpy as np

from rekwire.core import checks, jit
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.objective import Objective
from rekwire.core.random import Random
from rekwire.core.saveable import State, saved_array
from rekwire.core.transition import Transition
from rekwire.models.base import Model
from rekwire.models.finite.adaptive import Adaptive
from rekwire.models.finite.tally import Tally
from rekwire.planning.base import Planner
from rekwire.planning.baseline.adviser import Adviser
from rekwire.planning.frontier import settings
from rekwire.planning.frontier.guide import Guide
from rekwire.planning.frontier.recommendation import Recommendation
from rekwire.planning.frontier.routes import find_route, owed_tries
from rekwire.planning.frontier.schedule import DISCOVER, EXPLOIT, EXPLORE, Schedule
from rekwire.planning.frontier.values import TablePosterior, ValueTable


class Frontier(Planner):
    """Tries every action within reach, then follows optimism where it could still matter.

    It walks the shortest way to any action that is owed a try. With none in reach it follows a
    plan that is optimistic about outcomes not yet seen, by as much as the episode's mode says.
    While the model's structure predicts better than its counts, a `Guide` plans in that.
    """

    _cache: ClassVar[tuple[str, ...]] = (
        "_schedule",
        "_mode",
        "_planned_mode",
        "_planned_at",
        "_news",
        "_span",
        "_novelty",
        "_enough",
        "_searched",
        "_is_ready",
    )
    _shields = False

    def attach(self, model: Model, objective: Objective, random: Random) -> None:
        if model.tally is None:
            raise BadValueError("Frontier plans from counts: use it with models.Adaptive.")
        if not self._shields:
            self._refuse_guards(model)
        super().attach(model, objective, random)
        self.tally: Tally = model.tally
        self._argmax = jit.entry(random, "argmax", np.zeros(1), np.ones(1, bool))
        self._optimistic: ValueTable | None = None
        self._news = 0.0  # Σ 1/visits over the steps since the plan
        self._span = 0.0  # the largest size of a reward, when the plan was made; -1 once passed
        self._schedule, self._planned_at = Schedule(), 0
        self._mode = self._planned_mode = EXPLORE
        self._enough = 1  # the tries that an action is owed while it shows no randomness
        self._novelty = 1.0  # the chance that a fresh outcome leads anywhere new
        self._searched = False  # for an owed try, and in vain
        self._route: list[list[int]] = []
        self._seen: Bools = np.zeros(0, bool)
        self._recommendation: Recommendation | None = None
        self._adaptive = model if isinstance(model, Adaptive) else None
        if self._adaptive:
            self._adaptive.waits = self.realtime
        self._is_ready = False  # for the next episode
        self._guide: Guide | None = None
        self._advice: Adviser | None = None

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        if not self._is_ready:
            self._schedule_episode()
        self._is_ready = False

    def pause(self) -> None:
        tally = self.tally
        if self._adaptive:
            self._adaptive.catch_up()
        if guide := self._guiding():
            guide.solve(tally.states.array[0])
        if len(tally):
            if not self._is_ready:
                self._schedule_episode()
            self._is_ready = True
            if self._optimistic is None or self._is_outdated():
                self._optimistic = self._replan()

    def _schedule_episode(self) -> None:
        tally = self.tally
        self._route, self._searched = [], False
        promising = self._novelty > settings.PROMISING
        self._mode = self._schedule.next(len(tally), tally.outcomes > tally.tried, promising)
        lowest, highest = tally.rewards_seen()
        if self._mode == EXPLOIT and lowest == highest:
            self._mode = EXPLORE  # there is nothing yet to exploit
        if self._optimistic:
            budget = (tally.steps - self._planned_at) * settings.WORK_PER_STEP
            reluctance = 1 if self._mode == self._planned_mode else -1
            if budget - self._optimistic.work > reluctance * settings.WORK_PER_PLAN:
                self._optimistic = None

    def explore(self, state: Floats, stage: int, mask: Bools) -> int:
        tally = self.tally
        mask = self._narrowed(node := tally.enter(state, stage, mask), mask)
        if self._adaptive and self._adaptive.challenger and (guide := self._guiding()):
            action = guide.lead(tally, state, stage, mask, self._mode == EXPLOIT)
            if action is not None:
                self._searched = False
                return action
        if self._optimistic is None and (self.realtime or tally.outcomes > tally.tried):
            self._optimistic = self._replan()  # in a random world the plan decides what is owed
        if self._enough and self._mode != EXPLOIT:
            owed = owed_tries(tally.pairs.buffer, tally.stats.buffer, node, mask, self._enough)
            if any(owed.tolist()):
                self._route, self._searched = [], False
                return int(self._argmax(owed, mask))
            if not self._searched and (action := self._follow_route(node, stage, mask)) is not None:
                return action
        if self._optimistic is None:
            self._optimistic = self._replan()
        return int(self._argmax(self._optimistic.action_values(tally, node, stage), mask))

    def notice(self, step: Transition) -> None:
        self._news += 1 / self.tally.latest_visits
        if abs(step.reward) > settings.NEW_REWARD * self._span:
            self._span = -1.0
        if self._optimistic and self._is_outdated() and self._has_time():
            self._optimistic = None

    def _is_outdated(self) -> bool:
        assert self._optimistic is not None
        affordable = (self.tally.steps - self._planned_at) * settings.MOST_WORK_PER_STEP
        has_news = self._news > settings.NEWS * self.tally.tried
        return self._span < 0 or (has_news and affordable > self._optimistic.work)

    def _has_time(self) -> bool:
        """Whether a new plan fits into a step."""
        if not self.realtime:
            return True
        sweeps, size = (
            self.objective.sweeps(1e-9),
            self.tally.outcomes + self.tally.masks.array.size,
        )
        return (sweeps + 20) * size <= settings.REALTIME_WORK

    def recommend(self, state: Floats, stage: int, mask: Bools) -> int:
        node = self.tally.find(state, stage)
        if (adviser := self._adviser()) and (action := adviser.action(node, stage, mask)) >= 0:
            return action
        if guide := self._advising():
            return guide.recommend(state, stage, mask)
        if adviser:
            return adviser.habit(mask)
        if node < 0:
            return int(mask.argmax())
        return int(np.where(mask, self._recommend().action_values(node, stage), -np.inf).argmax())

    def estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        if guide := self._advising():
            return guide.estimate(state, stage, mask)
        if not self.tally.visits(state, stage).any():
            return 0.0
        node = self.tally.find(state, stage)
        return float(self._recommend().action_values(node, stage)[mask].max())

    def policy(self, tally: Tally) -> Ints:
        if adviser := self._adviser():
            table = adviser.policy()
            for node in np.flatnonzero(table[0] < 0):
                state, mask = tally.states.array[node], tally.masks.array[node]
                stages = (np.arange(len(table)) + tally.stages.array[node]).tolist()
                table[:, node] = [self.recommend(state, stage, mask) for stage in stages]
            return table
        guide = self._advising()
        return guide.policy(tally) if guide else self._recommend().policy()

    def forecast_gain(self) -> tuple[float, float] | None:
        adviser = self._adviser()
        return adviser.gain(self._adaptive.folds) if adviser and self._adaptive else None

    def drop_plans(self) -> bool:
        self._optimistic, self._recommendation, self._route = None, None, []
        self._guide = self._advice = None
        return True

    def cache(self) -> dict[str, Any]:
        route = np.array(self._route, np.int64).reshape(-1, 2)
        plan = self._optimistic and vars(self._optimistic)
        guide = self._guide.cache() if self._guide and self._is_guide_current() else None
        guide = guide if guide and len(guide["values"]) else None  # a mere look makes an empty one
        return super().cache() | {"optimistic": plan, "route": route, "guide": guide}

    def restore_cache(self, cache: State) -> None:
        super().restore_cache({"is_ready": False, **cache})
        checks.whole("enough", self._enough, 0)
        route = saved_array("route", cache["route"], np.int64, (None, 2))
        saved_array("route", route[:, 1], np.int64, (None,), (0, self.tally.task.actions.count - 1))
        self._route = route.tolist()
        if cache["optimistic"] is not None:
            self._optimistic = ValueTable.restored(self.tally, cache["optimistic"])
        if cache.get("guide") is not None:
            self._new_guide().restore_cache(cache["guide"])

    def _masks(self) -> Bools:
        """By node, the actions that it may explore."""
        return self.tally.masks.array

    def _narrowed(self, node: int, mask: Bools) -> Bools:
        """The same for the node that it is in."""
        return mask

    def _new_guide(self) -> Guide:
        assert self._adaptive is not None
        assert self._adaptive.challenger is not None
        self._guide = Guide()
        self._guide.attach(self._adaptive.challenger, self.objective, self.random)
        return self._guide

    def _is_guide_current(self) -> bool:
        return bool(
            self._guide and self._adaptive and self._guide.model is self._adaptive.challenger
        )

    def _guiding(self) -> Guide | None:
        if not (self._adaptive and self._adaptive.leader):
            return None
        return self._guide if self._is_guide_current() else self._new_guide()

    def _advising(self) -> Guide | None:
        """No structure beats a table of every pair within reach, if none of them is random."""
        guide, tally = self._guiding(), self.tally
        is_exact = guide and tally.outcomes == tally.tried == np.count_nonzero(tally.masks.array)
        return None if is_exact else guide

    def _adviser(self) -> Adviser | None:
        """Nothing corrects advice that comes mostly from logs, so that must be cautious."""
        tally, model = self.tally, self._adaptive
        if not (model and 2 * model.logged > tally.steps):
            return None
        if model.leader and tally.steps < settings.SPARSE * tally.tried:
            return None
        if self._advice is None or self._advice.version != tally.version:
            self._advice = Adviser(tally, tally.masks.array)
        return self._advice

    def _follow_route(self, node: int, stage: int, mask: Bools) -> int | None:
        tally = self.tally
        if not (self._route and self._route[-1][0] == node and mask[self._route[-1][1]]):
            if len(self._seen) < len(tally):
                self._seen = np.zeros(2 * len(tally), bool)
            steps = (self.objective.horizon or tally.task.horizon or 2**62) - stage
            self._route = find_route(
                *tally.arrays(), self._masks(), node, steps, self._enough, self._seen
            ).tolist()
        self._searched = not self._route
        return self._route.pop()[1] if self._route else None

    def _recommend(self) -> Recommendation:
        if self._recommendation is None or self._recommendation.version != self.tally.version:
            self._recommendation = Recommendation(self.tally)
        return self._recommendation

    def _tries_owed(self, posterior: TablePosterior) -> int:
        # Even an action that looks settled is retried, ever more rarely, in case it hides a prize.
        rounds = self._schedule.episodes / max(self.tally.tried, 1)
        spread = settings.RETRY_SPREAD * math.sqrt(posterior.random_share * rounds)
        retries = int(min(settings.RETRY_RATE * rounds, spread))
        # Where all is noisy an untried action is much like its siblings, so new states come first.
        can_wait = self._schedule.finding and posterior.shares[0] < settings.ALL_NOISY
        return 0 if can_wait and not retries else 1 + retries

    def _replan(self) -> ValueTable:
        tally, objective, mode = self.tally, self.objective, self._mode
        posterior = TablePosterior(tally, objective.deterministic, self._masks())
        lowest, highest = tally.rewards_seen()
        self._planned_mode, self._planned_at = mode, tally.steps
        self._news, self._span = 0.0, max(-lowest, highest)
        # Where actions have a great many outcomes, one more seldom leads anywhere new.
        novelty = self._novelty = 1 - float(posterior.shares[-1])
        self._enough = self._tries_owed(posterior)
        bonus = carried = 0.0
        if lowest < highest and mode != DISCOVER:
            visits = max(tally.steps, 1) / max(tally.tried, 1)
            bonus = settings.BONUS_GROWTH * math.log(visits / settings.BONUS_VISITS)
            bonus = min(max(bonus, settings.BONUS_RANGE[0]), settings.BONUS_RANGE[1])
            # Mild optimism finds a good policy soonest; later, full optimism escapes a poor one.
            episodes = self._schedule.episodes
            is_full = mode == EXPLORE and episodes % 2 and 2 * episodes > tally.tried
            novelty = carried = novelty * (1.0 if is_full else settings.MILD_OPTIMISM)
        margin = settings.EXPLORE_MARGIN * posterior.scale
        if mode == DISCOVER:
            margin = settings.DISCOVER_MARGIN * posterior.span
        step_cost, enough, work = settings.STEP_COST * margin, self._enough, 0
        unknowns = np.full(objective.horizon or 1, highest + margin)
        if mode == EXPLOIT:
            unknowns, enough, novelty = posterior.worst, 0, 0.0
        elif lowest or highest:
            mean = posterior.mean_plan(precision=1e-3)
            best = mean.values.max(axis=1)[mean.row(np.arange(len(unknowns)))]
            unknowns, work = np.maximum(unknowns, best + margin), mean.work
        optimism = np.array([objective.discount, step_cost, enough, novelty, carried, bonus])
        optimistic = posterior.plan(optimism, unknowns, 10 * step_cost)
        optimistic.work += work
        return optimistic
