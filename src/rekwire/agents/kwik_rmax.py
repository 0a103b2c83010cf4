"""KWIK-Rmax: a model that knows what it knows, optimism elsewhere, and a planner."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rekwire import models
from rekwire.agents.base import Agent
from rekwire.agents.class_bounds import ClassBounds
from rekwire.agents.fallback import Fallback, FallbackFunction
from rekwire.agents.known_reward import KnownReward
from rekwire.agents.policy import Parts
from rekwire.agents.rehearsal import rehearse
from rekwire.agents.tightening import Tightening
from rekwire.bounds import monitor
from rekwire.bounds.assumptions import Alarm
from rekwire.core import checks
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.atomic import atomic
from rekwire.core.certificate import Certificate
from rekwire.core.errors import BadValueError, RekwireError
from rekwire.core.operating_limits import Limits
from rekwire.core.saveable import Saveable, State
from rekwire.core.spaces import Choice
from rekwire.core.task import Task
from rekwire.core.transition import LoggedEpisodes, Transition
from rekwire.learners.base import KwikLearner
from rekwire.models.base import Model
from rekwire.models.predictor import Structured
from rekwire.planning.base import Planner
from rekwire.planning.baseline.planner import SafeFrontier
from rekwire.planning.defaults import default_planner
from rekwire.planning.frontier.planner import Frontier
from rekwire.planning.rmax import RmaxPlanner

_TEST_GROWTH = 1.25  # in steps, between two tests of a model's class


class KwikRmax(Agent):
    """Plans in a learned model, in which whatever is still unknown is worth the most.

    The default `model` has no settings: `Adaptive` for integer observations, else `Dynamics`.
    The default `planner` is the model's own choice. Should the data refute what a model assumes,
    a table of all the counts steers in its place. `reward` is the true reward, where you know it,
    as a function of (observation, action, next_observation).

    `limits` are (low, high) for the observations, and `fallback` is your own controller, a function
    of (observation, stage), which acts where the agent does not know; see docs/safety.md. With
    `realtime`, the default for a `Task`, heavy work waits for the end of an episode.
    """

    _state = {**Agent._state, "model": "model", "tightening": "_tightening"}
    _cache = ("planner", "_tested_at", "_class")

    def __init__(
        self,
        env: Any,
        model: Model | None = None,
        planner: Planner | None = None,
        *,
        reward: Callable[[Any, Any, Any], float] | None = None,
        limits: Any = None,
        fallback: FallbackFunction | None = None,
        realtime: bool | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(model, Model | None):
            is_learner = isinstance(model, KwikLearner)
            example = "Learned(env, transitions, rewards)" if is_learner else "Tabular(env)"
            raise BadValueError(f"model is {model!r}; pass a model, such as models.{example}.")
        if not isinstance(planner, Planner | None):
            raise BadValueError(f"planner is {planner!r}; pass one from rekwire.planning.")
        realtime = isinstance(env, Task) if realtime is None else realtime
        self.realtime = checks.flag("realtime", realtime)
        task = Task.of(env, options.pop("action_grid", None))
        kind = _default_model(task) if model is None else type(model)
        self._takes_free_actions, self.reward = kind.takes_free_actions, reward
        if reward is not None and not kind.takes_reward:
            raise BadValueError(
                f"The {kind.__name__} model cannot use reward=. Leave it out, or use Dynamics."
            )
        if kind.takes_free_actions:
            task = task.changed(masked=task.masked or options.get("action_mask") is not None)
            if model is not None and task.action_grid is None:
                task = task.changed(action_grid=model.task.action_grid)
        super().__init__(task, **options)
        self.limits = None if limits is None else Limits(limits, self.task)
        self.fallback = fallback
        self._fallback = None if fallback is None else Fallback(fallback, self.task.actions)
        model = kind(self.task) if model is None else self._fitted(model)
        self.task.require_same(model.task, "The model")
        if reward is not None and not hasattr(model, "objective"):  # else `attach` refuses
            model.reward_function = KnownReward(reward, self.task)
        self.model, self.planner = self._steering = self._attached(model, planner)
        self._is_blank = True  # it has learned nothing
        self._tested_at = 0
        self._class: ClassBounds | None = None
        if model.tally is not None:
            self._assumptions.expect_promises(1.0)
            if self._assumptions.evidence:
                self._tightening = Tightening(self._assumptions, self._policy_table)
        elif isinstance(model, Structured) and isinstance(self.planner, RmaxPlanner):
            self._class = ClassBounds(model, self.planner, self._assumptions)
        if self.realtime and isinstance(self.planner, Frontier):
            rehearse(KwikRmax, bool(self._tightening), bool(self.limits))
        self._pause()

    def __repr__(self) -> str:
        model, planner = type(self.model).__name__, type(self.planner).__name__
        return f"KwikRmax ({model} model, {planner} planner) maximising the {self.objective}"

    @atomic
    def describe(self) -> str:
        """What it has found out about the problem's structure, in words. A guess, not a promise."""
        return self._steering[0].describe(self.task.names)

    @atomic
    def forecast_gain(self) -> tuple[float, float] | None:
        return self._steering[1].forecast_gain()

    def _attached(self, model: Model, planner: Planner | None) -> tuple[Model, Planner]:
        if not hasattr(model, "objective"):  # else `attach` refuses
            model.limits, model.has_fallback = self.limits, self.fallback is not None
        model.attach(self.objective, self.random)
        planner = planner or default_planner(model)
        if not hasattr(planner, "objective"):
            planner.realtime = self.realtime
        planner.attach(model, self.objective, self.random)
        return model, planner

    def _fitted(self, model: Model) -> Model:
        """`model`, told of a grid, masks or names that only the agent was given."""
        if model.takes_free_actions and not hasattr(model, "objective"):
            mine = {key: getattr(self.task, key) for key in ("action_grid", "masked", "names")}
            if unknown := {
                k: v
                for k, v in mine.items()
                if v not in (None, False) and getattr(model.task, k) in (None, False)
            }:
                _renew(model, env=model.task.changed(**unknown))
        return model

    def _expect_masks(self) -> None:
        """Begin again if masks need flags for actions that were left free."""
        if not (self._is_blank and self._pending is None and self.task.actions.free.any()):
            return
        task = self.task.changed(masked=True)
        if not np.array_equal(task.actions.free, self.task.actions.free):
            kept = {name: getattr(self, name) for name in ("lock", "training", "episodes")}
            own = "seed", "reward", "limits", "fallback", "realtime"
            shared: Any = {name: getattr(self, name) for name in own} | self.objective.settings()
            _renew(self.model, env=task)
            _renew(self.planner)
            KwikRmax.__init__(self, task, self.model, self.planner, **shared)
            vars(self).update(kept)

    def _policy_parts(self) -> Parts:
        planner = self._steering[1]
        # A certificate speaks of `best_action`, so no controller may stand in for that.
        controller = None if self._tightening else planner.controller()
        return Parts(controller, planner.forecasts(), self.limits, self._fallback)

    def _begin_episode(self, state: Floats, mask: Bools) -> None:
        model, planner = self._steering
        model.begin_episode(state, mask)
        planner.begin_episode(state, mask)

    def _act(self, state: Floats, stage: int, mask: Bools) -> tuple[Choice, bool]:
        model, planner = self._steering
        action: Choice | None
        is_guarded, backup = self.limits or self._fallback, self._backup
        if backup is not None:
            model.learn_fallback(state, stage, mask, backup)
        tightening = None if is_guarded else self._tightening  # it knows nothing of limits
        action = tightening.steer(state, stage, mask) if tightening else None
        if action is None:
            action = planner.explore(state, stage, mask)
            if isinstance(action, np.integer):
                action = int(action)
        if is_guarded:
            action = planner.shielded(state, stage, mask, action, backup)
            action = int(action) if isinstance(action, np.integer) else action
            are_indices = type(action) is type(backup) is int
            self.fell_back = action is backup or (are_indices and action == backup)
        return action, model.knows(state, stage, action)

    def _learn(self, step: Transition, live: bool = True) -> str | None:
        model, planner = self._steering
        contradiction, self._is_blank = (model.learn if live else model.learn_logged)(step), False
        if contradiction and isinstance(model, models.Learned):  # its learners cannot go on
            self._steer_by_table()
            return self._learn(step) or contradiction
        if self._class and live:
            self._class.watch([step])
        planner.notice(step)
        return contradiction

    def _pause(self, is_endless: bool = False) -> None:
        if self.realtime or (is_endless and isinstance(self._steering[1], SafeFrontier)):
            self._steering[1].pause()

    def _plan_ahead(self) -> None:
        if tally := self._steering[0].tally:
            self._recommend(tally.states.array[0], 0, tally.masks.array[0])

    def _adopt_horizon(self, horizon: int) -> bool:
        model, planner = self._steering
        if not (model.tally is not None and model.tally.staged and planner.drop_plans()):
            return False
        self.objective.horizon = horizon
        return True

    def _adapt(self, alarms: list[Alarm]) -> None:
        evidence = self._assumptions.evidence
        assert evidence is not None
        kind, planner = map(type, self._steering)
        if kind is not models.Adaptive or planner not in (Frontier, SafeFrontier):
            is_due = evidence.counts.steps > _TEST_GROWTH * self._tested_at
            self._tested_at = evidence.counts.steps if is_due else self._tested_at
            misfit = self._misfit() if is_due else ""
            self._assumptions.refute(misfit)
            if not (misfit or (alarms and self._has_bounds())):
                return
            self._steer_by_table()
        model = self._steering[0]
        assert isinstance(model, models.Adaptive)
        for state, action, cause in alarms:
            if cause != monitor.HISTORY:  # no table has a place for the earlier steps
                model.tally.forget(state, action, by_stage=cause == monitor.BY_STAGE)
                model.challenger = None  # it pools old steps with new, and all stages
                self._steering[1].drop_plans()

    def _has_bounds(self) -> bool:
        return not (self._class and isinstance(self._class.bounds(), str))

    def _steer_by_table(self) -> None:
        model = models.Adaptive(self.task, generalise=False)
        self._steering = self._attached(model, None)
        if evidence := self._assumptions.evidence:
            evidence.flush()
            model.tally.copy(evidence.counts)

    def _learn_logged(self, steps: list[Transition]) -> str | None:
        contradictions = [self._learn(step, live=False) for step in steps]
        if self._class:
            self._class.watch(steps)
        self._steering[1].notice_logs()
        return next(filter(None, contradictions), None)

    def _learn_episodes(self, log: LoggedEpisodes) -> None:
        self._steering[0].learn_episodes(log)

    @atomic
    def _undithered(self) -> list[int]:
        return self._steering[1].undithered()

    def _recommend(self, state: Floats, stage: int, mask: Bools) -> Choice:
        return self._steering[1].recommend(state, stage, mask)

    def _estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        guess, tally = self._steering[1].estimate(state, stage, mask), self.model.tally
        if self._tightening and tally and tally.clock > 0:  # the guess about endings may be wrong
            observation = self.task.observations.value(state)
            return float(np.clip(guess, *self.value_interval(observation, stage)))
        return guess

    def _support(self, state: Floats, stage: int, mask: Bools) -> float:
        return self._steering[1].support(state, stage, mask)

    def _interval(self, state: Floats, stage: int, mask: Bools) -> tuple[float, float]:
        if self._tightening or not self._assumptions.steps_are_plain:
            return self._assumptions.bounds.interval(state, stage)
        return self._class.interval(state, stage, mask) if self._class else (-math.inf, math.inf)

    def _certificate(self) -> Certificate:
        if self._class is None:
            raise RekwireError(
                f"The {type(self.model).__name__} model gives no certificate. That needs integer "
                "observations and a tabular model, which is what auto_agent picks for them."
            )
        if self._assumptions.steps_are_plain:
            return self._class.certificate()
        return self._assumptions.bounds.certificate(self._policy_table())

    def _policy_table(self) -> Ints:
        """The recommended actions, by row and node of the evidence."""
        counts, tally = self._assumptions.bounds.counts, self.model.tally
        if tally is None:
            return counts.tabulate(lambda *query: int(self.planner.recommend(*query)))
        return counts.renumbered(self.planner.policy(tally), tally)

    def _misfit(self) -> str:
        return self._class.misfit() if self._class else ""

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"limits": self.limits and (self.limits.low, self.limits.high)}

    def state(self) -> dict[str, Any]:
        model = self._steering[0]
        return super().state() | {"table": None if model is self.model else model.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._is_blank = False
        if state["table"] is not None:
            self._steer_by_table()
            self._steering[0].restore(state["table"])

    def cache(self) -> dict[str, Any]:
        planner = self._steering[1]
        return super().cache() | {"table": None if planner is self.planner else planner.cache()}

    def restore_cache(self, cache: State) -> None:
        super().restore_cache(cache)
        if self._steering[1] is not self.planner:
            self._steering[1].restore_cache(cache["table"])


def _default_model(task: Task) -> type[Model]:
    is_finite = task.observations.countable and not task.changed(free=False).actions.free.any()
    return models.Adaptive if is_finite else models.Dynamics


def _renew(part: Saveable, **changes: Any) -> None:
    """Construct `part` again in place, since the user may hold it."""
    settings = part.settings() | changes
    vars(part).clear()
    type(part).__init__(part, **settings)
