"""Kernels that compare real-valued hypotheses. A value of NaN is one that passed."""

import math

from rekwire.core.arrays import Floats
from rekwire.core.jit import kernel

# The columns of a table of scores, and each one's share of δ. `RESERVE` pays for the floor.
PAIR, MIDPOINT, TOO_HIGH, TOO_LOW = range(4)
SHARES, RESERVE = (0.4, 0.45, 0.05, 0.05), 0.05
_LARGEST_STAKE = 1e6


@kernel
def extremes(values: Floats) -> tuple[int, int, float, float]:
    """Where the lowest and highest values are, their midpoint, and half their difference."""
    low, high, least, most = -1, -1, math.inf, -math.inf
    for index in range(len(values)):
        if values[index] < least:
            low, least = index, values[index]
        if values[index] > most:
            high, most = index, values[index]
    return low, high, least / 2 + most / 2, most / 2 - least / 2


@kernel
def score_label(
    scores: Floats,
    values: Floats,
    y: float,
    distance: float,
    slack: float,
    noise: float,
    limit: float,
    floor: float,
) -> bool:
    """Add the evidence of `y` to `scores`, in place, and say whether any has reached `limit`.

    A score is the log of the wealth won by betting that a hypothesis f is off by more than D:
    a stake s ≥ 0 on side ±1 adds s(±(f - y) - D)/σ - s²/2. For an f within D of the truth
    the wealth is a supermartingale. The two extremes' `PAIR` scores together gain s² whatever
    y is, which bounds the passes. When one of them reaches the limit, the other is lifted to
    `floor`, so that one wild label cannot buy it credit without end.
    """
    low, high, middle, _ = extremes(values)
    steady = slack / noise
    reached = False
    for index in range(len(values)):
        value = values[index]
        if math.isnan(value):
            continue
        above, below = (value - y - distance) / noise, (y - value - distance) / noise
        stake = min((abs(value - middle) - distance) / noise, _LARGEST_STAKE)
        if stake > 0:
            gain = stake * ((above if value > middle else below) - stake / 2)
            scores[index, MIDPOINT] += gain
            if index in (low, high):
                scores[index, PAIR] += gain
        scores[index, TOO_HIGH] += steady * (above - steady / 2)
        scores[index, TOO_LOW] += steady * (below - steady / 2)
        for column in range(4):
            reached |= scores[index, column] >= limit
    if reached and max(scores[low, PAIR], scores[high, PAIR]) >= limit:
        scores[low, PAIR] = max(scores[low, PAIR], floor)
        scores[high, PAIR] = max(scores[high, PAIR], floor)
    return reached
