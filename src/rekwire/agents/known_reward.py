"""The user's reward function, as a model calls it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError
from rekwire.core.task import Task


class KnownReward:
    """Takes vectors, and gives `function` the environment's own forms."""

    def __init__(self, function: Callable[[Any, Any, Any], float], task: Task) -> None:
        checks.function_of("reward", function, "observation", "action", "next_observation")
        self.function, self.task = function, task

    def __call__(self, state: Floats, action: Floats, next_state: Floats) -> float:
        columns = self.task.observations, self.task.actions.columns, self.task.observations
        arguments = [
            # A predicted integer may be fractional, or out of bounds.
            c.value(np.where(c.discrete, np.round(x).clip(c.low, c.high), x))
            for c, x in zip(columns, (state, action, next_state), strict=True)
        ]
        result = self.function(*arguments)
        try:
            return checks.reward(result)
        except BadValueError as error:
            raise BadValueError(f"{error} reward= gave it for {tuple(arguments)!r:.300}.") from None
