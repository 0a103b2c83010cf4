"""What all agents share: the public methods, and the checks in front of them."""

import dataclasses
import inspect
import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from rekwire.agents.hidden_limit import HiddenLimit
from rekwire.agents.masks import Info, MaskFunction, Masks
from rekwire.core import checks
from rekwire.core.arrays import Bools, Floats
from rekwire.core.certificate import Certificate
from rekwire.core.errors import BadValueError, BrokenAssumptionError, RekwireError, unknown_name
from rekwire.core.objective import DEFAULT_HORIZON, MAX_HORIZON, Objective
from rekwire.core.random import Random
from rekwire.core.saveable import Saveable, State, saved_array
from rekwire.core.spaces import ActionGrid
from rekwire.core.task import Task
from rekwire.core.transition import Transition

_OBJECTIVE_OPTIONS = frozenset(inspect.signature(Objective).parameters)
OPTIONS = _OBJECTIVE_OPTIONS | {"seed", "action_mask", "action_grid"}


class Agent(Saveable, ABC):
    """Learns through `act` and `observe`; every other method only looks.

    Subclasses see observations as float vectors and actions as indices, already checked.
    """

    _state: ClassVar[tuple[str, ...]] = (
        "episodes",
        "objective",
        "_stage",
        "_limit",
        "_masks",
        "random.word",
    )

    def __init__(
        self,
        env: Any,
        *,
        seed: int | None = None,
        action_mask: MaskFunction | None = None,
        action_grid: ActionGrid = None,
        **options: Any,
    ) -> None:
        for name in options.keys() - _OBJECTIVE_OPTIONS:
            raise unknown_name("option", name, OPTIONS | self._own_options())
        self.task = Task.of(env, action_grid)
        self._limit = HiddenLimit()
        if options.get("horizon") is None and options.get("discount") in (None, 1):
            self._limit.guessed = self.task.horizon is None
            options["horizon"] = self.task.horizon or DEFAULT_HORIZON
        self.objective = Objective(**options)
        self.step_limit = self.objective.horizon or self.task.horizon or DEFAULT_HORIZON
        checks.whole("the time limit", self.step_limit, 1, MAX_HORIZON)
        self.seed = secrets.randbits(63) if seed is None else checks.whole("seed", seed, 0, 2**128)
        self.random = Random.new(self.seed, "agent")
        self.episodes = 0  # finished so far
        self.knew = True  # whether the latest `act` was in known territory
        self._masks = Masks(self.task, action_mask)
        self._stage = 0
        self._pending: tuple[Floats, Bools, int] | None = None
        self._rewards: list[float] = []

    def act(self, observation: Any, info: Info | None = None) -> Any:
        """The next action while learning. Acting again before `observe` replaces it."""
        state = self.task.observations.vector(observation)
        mask = (masks := self._masks).everything
        if masks.in_use or (info and "action_mask" in info):
            masks.remember(state, mask := self._mask(observation, state, info))
        if self._stage == 0 and self._pending is None:
            self._begin_episode(state, mask)
        action, self.knew = self._act(state, self._stage, mask)
        self._pending = state, mask, action
        return self.task.actions.value(action)

    def observe(
        self,
        next_observation: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
        info: Info | None = None,
        *,
        action: Any = None,
    ) -> None:
        """Learn from the result of the last `act`, or of the `action` applied in its place.

        Either flag ends the episode, and so does reaching the horizon.
        """
        if self._pending is None:
            raise RekwireError("observe() reports the result of an action: call act() first.")
        state, mask, index = self._pending
        task, objective, masks, stage = self.task, self.objective, self._masks, self._stage
        index, vector = (
            (index, task.actions.rows[index]) if action is None else self._applied(action)
        )
        reward, terminated = checks.reward(reward), bool(terminated)
        next_state, next_mask = task.observations.vector(next_observation), masks.everything
        complete = terminated or stage + 1 == objective.horizon
        last = complete or bool(truncated) or stage + 1 == task.horizon
        if masks.in_use or (info and "action_mask" in info):
            next_mask = self._next_mask(next_observation, next_state, info, terminated, last)
        fields = state, mask, stage, index, reward, next_state, next_mask, terminated, last, vector
        try:
            if objective.reward_range:
                objective.check_reward(reward)
            if last and objective.return_range:
                objective.check_returns([*self._rewards, reward], complete)
            self._learn(tuple.__new__(Transition, fields))  # half the time of Transition(...)
        except BrokenAssumptionError as error:
            raise self.refute(error) from None
        if next_mask is not masks.everything:
            masks.remember(next_state, next_mask)
        self._pending, self._stage = None, stage + 1
        if objective.return_range:
            self._rewards.append(reward)
        if last:
            self.end_episode()
            if self._limit.see(stage + 1, cut=not complete) and self._adopt_horizon(stage + 1):
                self.step_limit, self._limit.guessed = stage + 1, False

    def end_episode(self) -> None:
        """Close the episode under way, if any, as when a trial is aborted."""
        if self._stage or self._pending:
            self.episodes += 1
            self._stage, self._pending, self._rewards = 0, None, []
            self._end_episode()

    def learn_from(self, transitions: Iterable[tuple[Any, ...]]) -> None:
        """Learn from logged (observation, action, reward, next_observation, terminated) rows.

        All are checked before any is learned. They may come in any order and from any policy.
        """
        if not self.objective.stationary:
            raise BadValueError("Logged transitions have no stage, so they need stationary=True.")
        steps = []
        for number, row in enumerate(transitions):
            try:
                steps.append(self._logged(row))
            except BadValueError as error:
                named = type(error)(f"Transition {number}: {error}")
                broken = isinstance(named, BrokenAssumptionError)
                raise (self.refute(named) if broken else named) from None
        try:
            self._learn_logged(steps)
        except BrokenAssumptionError as error:
            raise self.refute(error) from None

    def best_action(self, observation: Any, stage: int = 0, info: Info | None = None) -> Any:
        """The recommended action, with no exploration."""
        state, stage = self._query(observation, stage)
        mask = self._mask(observation, state, info)
        return self.task.actions.value(self._recommend(state, stage, mask))

    def estimate(self, observation: Any, stage: int = 0) -> float:
        """The best guess of the optimal value: always a float, never a promise."""
        state, stage = self._query(observation, stage)
        guess = float(self._estimate(state, stage, self._mask(observation, state, None)))
        low, high = (-math.inf, math.inf) if self.refuted else self.objective.value_bounds(stage)
        return min(max(guess, low), high)

    def support(self, observation: Any, stage: int = 0) -> float:
        """How well the data covers a state, from 0 (not at all) to 1. A guide, not a promise."""
        state, stage = self._query(observation, stage)
        return float(self._support(state, stage, self._mask(observation, state, None)))

    def value_interval(self, observation: Any, stage: int = 0) -> tuple[float, float]:
        """Bounds on the optimal value; infinite where nothing can be promised."""
        state, stage = self._query(observation, stage)
        if self.refuted or self._limit.in_doubt or self.objective.reward_range is None:
            return -math.inf, math.inf
        low, high = self._interval(state, stage, self._mask(observation, state, None))
        if low > high + 1e-9 * abs(high):  # only a false assumption can make them cross
            return -math.inf, math.inf
        return float(min(low, high)), float(high)

    def value(self, observation: Any, stage: int = 0) -> float | None:
        """The optimal value to within `epsilon`, or None for "I don't know"."""
        low, high = self.value_interval(observation, stage)
        return (low + high) / 2 if high - low <= 2 * self.objective.tolerance else None

    def certificate(self) -> Certificate:
        """What `best_action` earns at least, and what no policy beats."""
        if self.refuted:
            raise RekwireError(f"No certificate is possible any more. {self.refuted}")
        if self.objective.reward_range is None:
            also = (
                "" if self.task.observations.countable else " It also needs integer observations."
            )
            raise RekwireError(
                f"A certificate needs reward_range, the bounds on a step's reward.{also}"
            )
        certificate = self._certificate()
        if self._limit.in_doubt:
            self._limit.require_hope()
            certificate = Certificate(*self.objective.value_bounds(0), certificate.delta)
        return dataclasses.replace(certificate, discount=self.objective.discount)

    def seek_certificate(self, gap: float | None) -> None:
        """Explore so that the certificate narrows to `gap`; with None, as usual again."""
        if gap is not None:
            self.certificate()

    def refute(self, error: BadValueError) -> BrokenAssumptionError:
        """Withdraw every promise, since the data contradicts a declaration; give the error."""
        self.objective.refuted = str(error)
        return BrokenAssumptionError(
            f"{error} The agent can still learn and act, but will promise nothing. For values "
            "and certificates, start a new one with options that are true of the problem."
        )

    @property
    def refuted(self) -> str:
        """Why nothing can be promised any more; empty while all is well."""
        return self.objective.refuted

    @property
    def action_mask(self) -> MaskFunction | None:
        """The user's function that gives masks, if any."""
        return self._masks.function

    def __repr__(self) -> str:
        return f"{type(self).__name__} maximising the {self.objective}"

    def _begin_episode(self, state: Floats, mask: Bools) -> None:
        """Called with the first state of each episode, before `_act`."""

    @abstractmethod
    def _act(self, state: Floats, stage: int, mask: Bools) -> tuple[int, bool]:
        """The action to explore with, and whether the agent knows what it will do."""

    @abstractmethod
    def _learn(self, step: Transition) -> None:
        """Learn from one step. Raise before changing anything."""

    def _end_episode(self) -> None:
        """Called after each episode, also an aborted one."""

    def _adopt_horizon(self, horizon: int) -> bool:
        """Take a shorter horizon in place of the default one; False if this agent cannot."""
        return False

    def _learn_logged(self, steps: list[Transition]) -> None:
        raise RekwireError(f"{type(self).__name__} cannot learn from logs; KwikRmax can.")

    @abstractmethod
    def _recommend(self, state: Floats, stage: int, mask: Bools) -> int: ...

    @abstractmethod
    def _estimate(self, state: Floats, stage: int, mask: Bools) -> float: ...

    def _support(self, state: Floats, stage: int, mask: Bools) -> float:
        return 0.0

    def _interval(self, state: Floats, stage: int, mask: Bools) -> tuple[float, float]:
        return -math.inf, math.inf

    def _certificate(self) -> Certificate:
        raise RekwireError(
            f"{type(self).__name__} gives no certificate here. That needs integer observations "
            "and a tabular model, which is what auto_agent picks for them."
        )

    @classmethod
    def _own_options(cls) -> set[str]:
        return set(inspect.signature(cls).parameters) - {"env", "options"}

    def _query(self, observation: Any, stage: int) -> tuple[Floats, int]:
        last = (self.objective.horizon or 2**62) - 1
        return self.task.observations.vector(observation), checks.whole("stage", stage, 0, last)

    def _mask(self, observation: Any, state: Floats, info: Info | None) -> Bools:
        mask = self._masks.find(observation, state, info)
        if mask is self._masks.nothing:
            raise BadValueError(f"The action mask allows no action in {observation!r}.")
        return mask

    def _next_mask(
        self, observation: Any, state: Floats, info: Info | None, terminated: bool, last: bool
    ) -> Bools:
        if terminated:
            return self._masks.everything
        if not last:
            return self._mask(observation, state, info)
        mask = self._masks.find(observation, state, info)  # may be empty once time is up
        return self._masks.recall(state) if mask is self._masks.nothing else mask

    def _applied(self, action: Any) -> tuple[int, Floats]:
        columns = self.task.actions.columns
        vector = columns.vector(action)
        slack = 0.1 * (columns.high - columns.low)  # an actuator may overshoot a little
        if ((vector < columns.low - slack) | (vector > columns.high + slack)).any():
            raise BadValueError(f"The action {action!r} is outside the space {columns.space}.")
        return self.task.actions.index(action), vector

    def _logged(self, row: Any) -> Transition:
        if not isinstance(row, tuple | list) or len(row) != 5:
            raise BadValueError("pass (observation, action, reward, next_observation, terminated).")
        observation, action, reward, next_observation, terminated = row
        state, next_state = map(self.task.observations.vector, (observation, next_observation))
        index, vector = self._applied(action)
        reward = checks.reward(reward)
        self.objective.check_reward(reward)
        if terminated not in (0, 1):
            raise BadValueError(f"terminated is {terminated!r}; it must be True or False.")
        ended = bool(terminated)
        mask = self._mask(observation, state, None)
        next_mask = self._next_mask(next_observation, next_state, None, ended, True)
        return Transition(
            state, mask, 0, index, reward, next_state, next_mask, ended, ended, vector
        )

    def settings(self) -> dict[str, Any]:
        shared = {"seed": self.seed, "action_mask": self.action_mask}
        return super().settings() | shared | self.objective.settings()

    def state(self) -> dict[str, Any]:
        pending = self._pending and list(self._pending)
        return super().state() | {"pending": pending, "rewards": np.array(self._rewards, float)}

    def restore(self, state: State) -> None:
        super().restore(state)
        checks.whole("episodes", self.episodes, 0)
        checks.whole("stage", self._stage, 0, (self.objective.horizon or 2**62) - 1)
        self._rewards = saved_array("rewards", state["rewards"], float, (None,)).tolist()
        if state["pending"] is not None:
            vector, mask, action = state["pending"]
            count = self.task.actions.count
            self._pending = (
                saved_array("pending", vector, float, (self.task.observations.size,)),
                saved_array("pending", mask, bool, (count,)),
                checks.whole("pending", action, 0, count - 1),
            )
            self.task.observations.require_inside(vector)
            if not mask.any():
                raise BadValueError("The saved step allows no action.")
