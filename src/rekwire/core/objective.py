"""What an agent maximises, and what its user declares about the problem."""

import math
from typing import Any

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError
from rekwire.core.jit import portable
from rekwire.core.saveable import Saveable

DEFAULT_HORIZON = 1000
MAX_HORIZON = 100_000
MAX_DISCOUNT = 1 - 1 / MAX_HORIZON
MAX_RANGE = 1e100  # bounds need the squares of returns, summed over a run

_RELATIVE = 0.1  # the default error of a known value, as a share of its size

Range = tuple[float, float] | None


@portable
def stray_return(
    rewards: Floats, count: int, discount: float, low: float, high: float, least: float, most: float
) -> float:
    """A total from some step to the end that must lie outside [low, high]; NaN if none must.

    What follows the first `count` rewards is worth between `least` and `most`.
    """
    for step in range(count - 1, -1, -1):
        least, most = rewards[step] + discount * least, rewards[step] + discount * most
        if least > high or most < low:
            return float(least if least > high else most)
    return math.nan


def tolerated(bounds: tuple[float, float] | None) -> tuple[float, float]:
    """`bounds`, widened for the rounding of float32 rewards and long sums."""
    if bounds is None:
        return -math.inf, math.inf
    slack = 1e-7 * max(map(abs, bounds))
    return bounds[0] - slack, bounds[1] + slack


class Objective(Saveable):
    """The options that all agents share, checked. docs/agents.md gives their meaning.

    `horizon` is None only for a discounted problem, whose values then ignore the stage.
    """

    def __init__(
        self,
        horizon: int | None = None,
        discount: float | None = None,
        reward_range: tuple[float, float] | None = None,
        return_range: tuple[float, float] | None = None,
        epsilon: float | None = None,
        delta: float = 0.05,
        distance: float | None = None,
        stationary: bool = True,
        deterministic: bool = False,
        one_start: bool = False,
    ) -> None:
        def optional(check: Any, name: str, value: Any, *limits: int) -> Any:
            return None if value is None else check(name, value, *limits)

        self.horizon: int | None = optional(checks.whole, "horizon", horizon, 1, MAX_HORIZON)
        self.discount = 1.0 if discount is None else checks.non_negative("discount", discount)
        self.reward_range: tuple[float, float] | None = optional(
            checks.interval, "reward_range", reward_range
        )
        self.return_range: tuple[float, float] | None = optional(
            checks.interval, "return_range", return_range
        )
        # None unless the user asked for an accuracy; `tolerance` has the default filled in.
        self.epsilon: float | None = optional(checks.positive, "epsilon", epsilon)
        self.delta = checks.probability("delta", delta)
        self.distance: float | None = optional(checks.non_negative, "distance", distance)
        self.stationary = checks.flag("stationary", stationary)
        self.deterministic = checks.flag("deterministic", deterministic)
        self.one_start = checks.flag("one_start", one_start)
        self.refuted = ""  # how the data contradicted an assumption, if it has
        self._require_consistency()
        self.allowed_rewards = tolerated(self.reward_range)
        self.allowed_returns = tolerated(self.return_range)

    @property
    def tolerance(self) -> float:
        """`epsilon`, or by default 5% of the range of returns."""
        low, high = self.value_bounds(0)
        return self.epsilon or (0.05 * (high - low) if math.isfinite(high - low) else 0.0)

    def is_known(self, low: Any, high: Any) -> Any:
        """Whether an interval, or each of many, is narrow enough to report its middle.

        One catastrophic reward makes the range of returns huge, so by default the error must also
        be small beside the value itself.
        """
        own = _RELATIVE * np.minimum(abs(low), abs(high)) + 1e-4 * self.tolerance
        return high - low <= 2 * (self.epsilon or np.minimum(self.tolerance, own))

    def _require_consistency(self) -> None:
        for name in ("reward_range", "return_range"):
            if max(map(abs, getattr(self, name) or (0,))) > MAX_RANGE:
                raise BadValueError(f"{name} reaches past {MAX_RANGE:g}; rescale the rewards.")
        if self.discount > (MAX_DISCOUNT if self.horizon is None else 1):
            raise BadValueError(
                f"discount is {self.discount}; it must be at most 1, and at most {MAX_DISCOUNT} "
                "when there is no horizon."
            )
        if self.horizon is None and not self.stationary:
            raise BadValueError("stationary=False keeps the stages apart, so it needs a horizon.")
        if self.epsilon is not None and self.reward_range is None:
            raise BadValueError("epsilon asks for known values, which need reward_range.")
        low, high = self.value_bounds(0)
        if low > high:
            raise BadValueError(
                f"return_range {self.return_range} cannot be reached with rewards in "
                f"reward_range {self.reward_range}."
            )

    def steps_left(self, stage: Any) -> Any:
        """The discounted number of steps from `stage` (an int or an array) to the horizon."""
        if self.horizon is None:
            return 1 / (1 - self.discount) + 0 * stage
        left = self.horizon - stage
        return left if self.discount == 1 else (1 - self.discount**left) / (1 - self.discount)

    def sweeps(self, precision: float) -> int:
        """The backups after which the rest of an episode weighs at most `precision`."""
        return self.horizon or math.ceil(-math.log(precision) / (1 - self.discount))

    def value_limits(self, rewards: tuple[float, float] | None = None) -> tuple[Floats, Floats]:
        """The least and the most that a state can be worth, for each stage (one if no horizon).

        `rewards`, those seen, stand in for an undeclared or refuted range, for steering only.
        """
        stages, returns = np.arange(self.horizon or 1), None if self.refuted else self.return_range
        ends = self.reward_ends(rewards) if rewards else self.reward_range
        return self._limits(stages, ends, returns)

    def reward_ends(self, seen: tuple[float, float]) -> tuple[float, float]:
        """The lowest and highest reward to steer by, given those `seen`."""
        low, high = self.reward_range or seen
        return (min(low, seen[0]), max(high, seen[1])) if self.refuted else (low, high)

    def reward_limits(self) -> tuple[Floats, Floats]:
        """`value_limits` from `reward_range` alone."""
        return self._limits(np.arange(self.horizon or 1), self.reward_range, None)

    def value_bounds(self, stage: int) -> tuple[float, float]:
        """`value_limits` at one stage, from the declared ranges alone."""
        low, high = self._limits(stage, self.reward_range, self.return_range)
        return float(low), float(high)

    def _limits(self, stage: Any, rewards: Range, returns: Range) -> tuple[Any, Any]:
        worst, best = rewards or (-math.inf, math.inf)
        floor, ceiling = returns or (-math.inf, math.inf)
        steps = self.steps_left(stage)
        # An episode may end after any step, so one step's reward is a candidate too.
        low, high = np.minimum(worst, steps * worst), np.maximum(best, steps * best)
        return np.maximum(low, floor), np.minimum(high, ceiling)

    def reward_contradiction(self, reward: float) -> str:
        """How `reward` contradicts `reward_range`, if it does."""
        if self.allowed_rewards[0] <= reward <= self.allowed_rewards[1]:
            return ""
        return f"The reward {reward} is outside reward_range={self.reward_range}."

    def unseen_remainder(self) -> tuple[float, float]:
        """Bounds on what an episode that was cut short could still have earned."""
        low, high = self._limits(0, self.reward_range, None)
        return min(float(low), 0.0), max(float(high), 0.0)

    def return_contradiction(self, rewards: Any, complete: bool) -> str:
        """How an episode, `complete` or cut short, contradicts `return_range`, if it does."""
        rest = (0.0, 0.0) if complete else self.unseen_remainder()
        total = stray_return(rewards, len(rewards), self.discount, *self.allowed_returns, *rest)
        if math.isnan(total):
            return ""
        return (
            f"The total reward {total} from one step to the end of an episode is outside "
            f"return_range={self.return_range}."
        )

    def __str__(self) -> str:
        if self.horizon is None:
            return f"reward discounted by {self.discount:g}"
        discounted = f", discounted by {self.discount:g}" if self.discount < 1 else ""
        return f"total reward within {self.horizon:,} steps{discounted}"
