"""What fresh episodes of one policy prove by themselves, with no model and no Markov assumption."""

import math
from functools import cached_property

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Floats
from rekwire.core.objective import Objective, Range, tolerated
from rekwire.core.text import bounds_text
from rekwire.stats.fixed_sample import mean_lower_bound, quantile_lower_bound


def declared_range(objective: Objective, steps: int) -> Range:
    """What `objective` declares of the plain sum of an episode's rewards, in at most `steps`.

    Its `return_range` speaks of discounted sums up to its horizon, which may be other sums.
    """
    if objective.refuted:
        return None
    is_same_sum = objective.discount == 1 and steps == objective.horizon
    plain = objective if is_same_sum else Objective(steps, reward_range=objective.reward_range)
    low, high = plain.value_bounds(0)
    return (low, high) if math.isfinite(low) else None


class Proof:
    """Bounds on a policy's return: the plain sum of an episode's rewards, in at most `steps`.

    Each is false with probability at most `delta`, if the episodes are independent, their number
    was fixed beforehand, and they had no part in choosing the policy.
    """

    def __init__(self, returns: Floats, steps: int, return_range: Range, delta: float) -> None:
        self.returns, self.steps, self.delta = returns.copy(), steps, delta
        low, high = tolerated(return_range)
        strays = np.flatnonzero((returns < low) | (returns > high))
        self.refuted = ""  # how an episode contradicts the range, which is then not used
        if return_range and len(strays):
            self.refuted = (
                f"Episode {strays[0] + 1:,} earned {returns[strays[0]]:.10g}, outside the range of "
                f"returns, {return_range[0]:g} to {return_range[1]:g}. Pass a return_range that "
                "holds for every episode, also one that a time limit cuts."
            )
        self.return_range = None if self.refuted else return_range
        self._least = self.return_range[0] if self.return_range else -math.inf

    @cached_property
    def lower(self) -> float:
        """The mean return is at least this; -inf without a range."""
        if self.return_range is None:
            return -math.inf
        return mean_lower_bound(self.returns, self._least, self.delta)

    def floor(self, share: float) -> float:
        """At least `share` of episodes earn this much or more. It needs no range.

        With fewer than ln(delta)/ln(share) episodes it is the low end of the range, or -inf.
        """
        share = checks.probability("share", share)
        return max(quantile_lower_bound(self.returns, share, self.delta), self._least)

    @property
    def share(self) -> float:
        """The share whose floor is printed: the most tenths that so many episodes can show."""
        shown = (k / 10 for k in range(9, 1, -1) if (k / 10) ** len(self.returns) < self.delta)
        return next(shown, 0.1)

    def __str__(self) -> str:
        claims, floor = [], self.floor(self.share)
        if self.return_range:
            claims.append(f"the mean return is at least {self._text(self.lower)}")
        if floor > self._least:
            claims.append(f"at least {self.share:.0%} of episodes earn {self._text(floor)} or more")
        sentence = "The episodes are too few to prove anything."
        if claims:
            confidence = f"{100 * (1 - self.delta):g}% confidence{' each' * (len(claims) > 1)}"
            sentence = f"With {confidence}, {', and '.join(claims)}."
        remedy = self.refuted or "A bound on the mean needs return_range."
        return sentence if self.return_range else f"{sentence} {remedy}"

    def __repr__(self) -> str:
        return f"Proof({len(self.returns):,} episodes of up to {self.steps:,} steps. {self})"

    def _text(self, bound: float) -> str:
        return bounds_text(bound, self.returns.max(initial=bound))[0]
