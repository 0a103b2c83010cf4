"""The model learner's side of KWIK-Rmax."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from rekwire.core.arrays import Bools, Floats
from rekwire.core.errors import BadValueError
from rekwire.core.objective import Objective
from rekwire.core.operating_limits import Limits
from rekwire.core.random import Random
from rekwire.core.saveable import Saveable
from rekwire.core.task import Task
from rekwire.core.transition import LoggedEpisodes, Transition
from rekwire.models.finite.tally import Tally


class Model(Saveable, ABC):
    """Learns what actions do, and knows where it cannot say.

    Only `begin_episode` and the methods that learn may change it or draw from `random`.
    """

    # A tabular model keeps one, and its agent then gives intervals and certificates from it.
    tally: Tally | None = None
    # Whether its task may leave continuous actions free. `Transition.action_vector` has them.
    takes_free_actions: ClassVar[bool] = False
    # Whether it can use the user's `reward=`, which its agent then sets before `attach`, as a
    # function of the vectors (state, action, next state).
    takes_reward: ClassVar[bool] = False
    simulates: ClassVar[bool] = False  # whether it is for `planning.Rollouts`
    reward_function: Callable[[Floats, Floats, Floats], float] | None = None
    # The agent sets these two before `attach` as well.
    limits: Limits | None = None
    has_fallback = False

    def __init__(self, env: Any) -> None:
        self.task = Task.of(env).for_learner(self.takes_free_actions)

    def attach(self, objective: Objective, random: Random) -> None:
        """Join an agent, before anything is learned or restored. Refuse unfit options here."""
        if hasattr(self, "objective"):
            raise BadValueError("This model already serves an agent; give each its own.")
        self.objective, self.random = objective, random

    def __reduce__(self) -> tuple[Any, ...]:
        if hasattr(self, "objective"):
            return super().__reduce__()
        return functools.partial(type(self), **self.settings()), ()  # no state before `attach`

    def default_planner(self) -> Any:
        """The planner to use when the user names none. None leaves it to `planning.defaults`."""

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        """Called with the first state of each episode."""

    @abstractmethod
    def learn(self, step: Transition) -> str | None:
        """Learn from one step, or raise before changing anything. Say what it refutes, if any."""

    def learn_logged(self, step: Transition) -> str | None:
        """`learn`, for a step from a log, whose stage is not known."""
        return self.learn(step)

    def learn_fallback(self, state: Floats, stage: int, mask: Bools, action: Any) -> None:
        """Called with the fallback's action for a step, whether or not that is then taken."""

    def learn_episodes(self, log: LoggedEpisodes) -> None:
        """Called after a log's last step, if it is known which episode each was of."""

    @abstractmethod
    def knows(self, state: Floats, stage: int, action: Any) -> bool:
        """Whether the model predicts this action's result, where the papers' would not pass.

        `action` is what the planner chose: an index, or a vector.
        """

    def describe(self, names: Sequence[str] | None) -> str:
        """The structure that it has found, in words; empty if it looks for none."""
        return ""

    def support(self, state: Floats, stage: int, mask: Bools) -> float:
        """How well the data covers a state, from 0 to 1: the share of its actions known."""
        return float(np.mean([self.knows(state, stage, int(a)) for a in np.flatnonzero(mask)]))
