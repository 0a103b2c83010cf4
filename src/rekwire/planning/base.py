"""The planner's side of KWIK-Rmax."""

import functools
from abc import ABC, abstractmethod
from typing import Any, Protocol

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.objective import Objective
from rekwire.core.random import Random
from rekwire.core.saveable import Saveable
from rekwire.core.spaces import Choice
from rekwire.core.transition import Transition
from rekwire.models.base import Model
from rekwire.models.finite.tally import Tally
from rekwire.planning.table_forecasts import TableForecasts


class Controller(Protocol):
    """A recommended policy that later learning does not change. It may remember the episode."""

    def reset(self) -> None:
        """Begin an episode."""

    def __call__(self, state: Floats, stage: int, mask: Bools) -> Choice:
        """The next action."""

    def take(self, action: Floats) -> None:
        """Remember that this vector was given out in the place of the latest action."""


class FrozenForecasts(Protocol):
    """Bounds on the next observation, and their test. A step is `see`, `bounds`, `take`."""

    alarm: str  # empty, or a sentence that names the column whose forecasts keep failing

    def reset(self) -> None:
        """Begin an episode."""

    def see(self, state: Floats) -> None:
        """Take the observation that has come, and test the last forecast on it."""

    def bounds(self, action: Floats) -> tuple[Floats, Floats] | None:
        """(low, high) for the result of this vector in the state last seen; None if unknown."""

    def take(self, action: Floats) -> None:
        """Remember the vector that was given out."""


class Planner(Saveable, ABC):
    """Turns a learned model into actions.

    Only `begin_episode`, `explore`, `shielded` and `notice` may change what it does next or draw
    from `random`. The rest are functions of what was learned, and may cache their work.
    """

    realtime = False  # whether heavy work must wait for an episode's end; set before `attach`

    def attach(self, model: Model, objective: Objective, random: Random) -> None:
        """Join an agent, before anything is learned or restored. Refuse an unfit model here."""
        if hasattr(self, "model"):
            raise BadValueError("This planner already serves an agent; give each its own.")
        self.model, self.objective, self.random = model, objective, random

    def _refuse_guards(self, model: Model) -> None:
        if model.limits or model.has_fallback:
            raise BadValueError(
                f"The {type(self).__name__} planner cannot keep to limits or improve on a "
                "fallback. Leave out the model and the planner, as auto_agent does."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        if hasattr(self, "objective"):
            return super().__reduce__()
        return functools.partial(type(self), **self.settings()), ()  # no state before `attach`

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        """Called with the first state of each episode, before `explore`."""

    @abstractmethod
    def explore(self, state: Floats, stage: int, mask: Bools) -> Choice:
        """The best allowed action in the optimistic model: its index, or its whole vector."""

    def shielded(
        self, state: Floats, stage: int, mask: Bools, wish: Choice, backup: Choice | None
    ) -> Choice:
        """The action to take in place of `wish`, under the model's limits or with a fallback.

        `backup` is the fallback's action. Return that very object to let the fallback act.
        """
        return wish if backup is None else backup

    def notice(self, step: Transition) -> None:
        """Called after the model has learned from `step`."""

    def notice_logs(self) -> None:
        """Called after the last step of a log."""

    def prepare(self) -> None:
        """Called once for a new `realtime` agent, to compile what its steps will need."""

    def pause(self) -> None:
        """Do heavy work now.

        If `realtime`, it is called after `attach`, after a log or an episode, and now and then in
        an episode that may never end.
        """

    def support(self, state: Floats, stage: int, mask: Bools) -> float:
        """How well the data covers a state, from 0 to 1."""
        return self.model.support(state, stage, mask)

    @abstractmethod
    def recommend(self, state: Floats, stage: int, mask: Bools) -> Choice:
        """The best allowed action, with no optimism."""

    @abstractmethod
    def estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        """The best guess of the optimal value."""

    def controller(self) -> Controller | None:
        """A new one for `Agent.policy` to play. With None, it plays a copy's `recommend`."""
        return None

    def forecasts(self) -> FrozenForecasts | None:
        """New ones for `Agent.policy` to show. With None, it never knows what comes next."""
        return None if self.model.tally is None else TableForecasts(self.model.tally)

    def forecast_gain(self) -> tuple[float, float] | None:
        """A range for the recommended policy's mean return less the logged controller's."""
        return None

    def undithered(self) -> list[int]:
        """The columns of the action that, in the logs, all but follow from the observations."""
        return []

    def policy(self, tally: Tally) -> Ints:
        """`recommend` for each row and node of `tally`. Override it to be quicker."""
        return tally.tabulate(lambda *query: int(self.recommend(*query)))

    def drop_plans(self) -> bool:
        """Plan afresh, because the horizon or the counts change; False if that is not enough."""
        return False
