"""What REKWIRE asks of a rule for backing values up."""

from abc import ABC, abstractmethod
from typing import Any

from rekwire.core.arrays import Bools, Floats
from rekwire.core.objective import Objective
from rekwire.core.saveable import Saveable


class Backup(Saveable, ABC):
    """Chooses actions and guesses values. It promises nothing; the agent's evidence does."""

    policy: Any  # replaced, or changed in place, by `prepare`

    def prepare(self) -> float:
        """Refit if that is due, and say how many steps may pass until it is due again."""
        return float("inf")

    @abstractmethod
    def recommender(self) -> Any:
        """What has the `recommend` of a policy."""

    @abstractmethod
    def estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        """The best guess of the optimal value."""

    @abstractmethod
    def support(self, state: Floats, stage: int, mask: Bools) -> float:
        """How well the data covers a state, from 0 to 1."""


def value_scale(limits: tuple[Floats, Floats]) -> float:
    """What labels are divided by, so that they lie in [−1, 1]."""
    return float(max(abs(limits[0]).max(), abs(limits[1]).max())) or 1.0


def kept_apart(objective: Objective, features: Any) -> bool:
    """Whether a transition can teach only the stage at which it happened."""
    return not objective.stationary or features.staged
