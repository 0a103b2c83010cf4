"""The check on `deterministic=True` where no tally makes it."""

import numpy as np

from rekwire.agents.table import StateTable, stage_key
from rekwire.core.errors import BrokenAssumptionError
from rekwire.core.objective import Objective
from rekwire.core.saveable import Saveable
from rekwire.core.task import Task
from rekwire.core.transition import Transition


class Repeats(Saveable):
    """The result of each action in each state where it was tried."""

    _state = ("table",)

    def __init__(self, env: Task, objective: Objective) -> None:
        self.task, self.objective, columns = env, objective, env.observations.size
        self.table = StateTable(columns, (columns + 2,))
        # Real observations are often rounded to float32, so equal ones may part by a little.
        self._rounding = 1e-6 * np.append([True, False], ~env.observations.discrete)

    def check(self, step: Transition) -> None:
        """Remember a result, and raise if the same action had another before."""
        stage = 0 if self.objective.stationary else step.stage
        key = stage_key(step.state, stage * self.task.actions.count + step.action)
        result = np.append([step.reward, step.terminated], step.next_state * (not step.terminated))
        earlier = self.table.rows.setdefault(key, result)
        if earlier is not result and not np.allclose(earlier, result, self._rounding, 1e-9):
            raise BrokenAssumptionError(
                f"Action {self.task.actions.value(step.action)!r} in state "
                f"{self.task.observations.value(step.state)!r} has had two different results, "
                "which contradicts deterministic=True."
            )
