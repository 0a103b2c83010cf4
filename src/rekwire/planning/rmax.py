"""What the planners share that read a model through the optimistic wrapper."""

from abc import abstractmethod
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from rekwire.core import jit
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.objective import Objective
from rekwire.core.random import Random
from rekwire.models.base import Model
from rekwire.models.optimistic import Optimistic
from rekwire.models.predictor import Predictor
from rekwire.models.views import View
from rekwire.planning.base import Planner

V = TypeVar("V", bound=View)


class Plan(Protocol):
    """Values in one model."""

    def action_values(self, state: Floats, stage: int, among: Bools | None = None) -> Floats:
        """With `among`, an optimistic plan may understate all but the best of those actions."""

    def policy(self, states: Floats | None, allowed: Bools) -> Ints:
        """The first best action, by stage and state. A table needs no `states` for its own."""


class RmaxPlanner(Planner, Generic[V]):
    """Explores as if unknown actions paid the most for ever, and recommends as if the least."""

    model: Predictor[V]

    @staticmethod
    @abstractmethod
    def suits(view: View) -> bool:
        """Whether it can plan on such predictions."""

    @abstractmethod
    def _solve(self, wrapped: Optimistic[V]) -> Plan: ...

    def attach(self, model: Model, objective: Objective, random: Random) -> None:
        if not (isinstance(model, Predictor) and self.suits(model.predictions())):
            raise BadValueError(
                f"The {type(self).__name__} planner cannot plan in this {type(model).__name__} "
                "model. Leave out the planner, and the model picks one."
            )
        self._refuse_guards(model)
        super().attach(model, objective, random)
        self._choose = jit.bind(random).argmax
        self._plans: dict[bool, tuple[Any, Plan]] = {}

    def explore(self, state: Floats, stage: int, mask: Bools) -> int:
        view = self.model.steering()
        unknown = (view.coverage(state, stage) < 1) & mask
        if unknown.any():  # nothing is worth more, so there is no need to plan
            return self._choose(np.zeros(len(mask)), unknown)
        return self._choose(self._plan(view, True).action_values(state, stage, mask), mask)

    def recommend(self, state: Floats, stage: int, mask: Bools) -> int:
        return int(np.where(mask, self.recommended().action_values(state, stage), -np.inf).argmax())

    def estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        return float(self.recommended().action_values(state, stage)[mask].max())

    def recommended(self) -> Plan:
        """The plan from all the data, with no optimism."""
        return self._plan(self.model.predictions(), False)

    def _plan(self, view: V, exploring: bool) -> Plan:
        # A table for exploring is edited in place, and its solver follows the edits.
        key = view, view.reward_ends, exploring or self.model.version
        if self._plans.get(exploring, (None,))[0] != key:
            self._plans[exploring] = key, self._solve(Optimistic(view, self.objective, exploring))
        return self._plans[exploring][1]
