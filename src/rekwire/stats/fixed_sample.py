"""Bounds from a number of independent draws that was fixed beforehand.

They are tighter than those of `confidence.py`, which pay for holding at all times at once.
"""

import math

import numpy as np

from rekwire.core.arrays import Floats
from rekwire.core.jit import kernel

MAX_DRAWS = 2000  # the work grows with the square, so more are averaged in so many groups


def mean_lower_bound(draws: Floats, least: float, delta: float) -> float:
    """A lower bound on the mean of a law that never falls below `least`; it fails w.p. `delta`.

    It is Gaffke's: the `delta` quantile of an average of `least` and the draws, with uniformly
    random weights. Vlassis and Thomas (2026) prove it for independent draws of one mean. Where
    each draw is `least` or one other value, it is Clopper and Pearson's exact bound.
    """
    surplus = np.maximum(draws - least, 0.0)
    if len(surplus) > MAX_DRAWS:
        surplus = np.array([group.mean() for group in np.array_split(surplus, MAX_DRAWS)])
    points = np.append(0.0, np.sort(surplus))
    low, high = 0.0, float(points[-1])
    for _ in range(40):
        middle = (low + high) / 2
        chance = _race(points[points > middle] - middle, middle - points[points < middle])
        low, high = (middle, high) if chance <= delta else (low, middle)
    return least + low


@kernel
def _race(above: Floats, below: Floats) -> float:
    """The chance that exponential times with the means `above` sum to less than those `below`.

    Uniform weights are exponential draws over their sum. Such times have no memory, so of two
    under way, with the means a and b, the first ends sooner with probability b/(a + b).
    """
    wins = np.zeros(len(above))  # with so many of `above` to go, plus one
    for b in below:
        ahead = 1.0
        for k in range(len(above)):
            ahead = wins[k] = wins[k] + (ahead - wins[k]) * (b / (above[k] + b))
    return wins[-1] if len(above) else 1.0


def quantile_lower_bound(draws: Floats, share: float, delta: float) -> float:
    """A value that at least `share` of a law reaches; it fails w.p. `delta`. -inf if too few.

    It is the draw with the most others below it, j, such that P(Binomial(n, 1 - share) ≤ j) is
    at most `delta`. Ties only make it safer.
    """
    n, j = len(draws), np.arange(len(draws))
    steps = np.log((n - j) / (j + 1)) + math.log1p(-share) - math.log(share)
    log_chances = n * math.log(share) + np.append(0.0, np.cumsum(steps))[:n]
    rank = np.count_nonzero(np.logaddexp.accumulate(log_chances) <= math.log(delta))
    return float(np.sort(draws)[rank - 1]) if rank else -math.inf
