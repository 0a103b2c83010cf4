"""The layout of a tally's arrays, and the kernel that fills them.

`pairs[state, action]` is (START, SIZE, VISITS): that pair's outcomes are rows START to
START + SIZE of `targets` and `stats`. A target is the next state's index; at or below END it is an
ending, told apart from others by a hash of its observation. A row of
`stats` is (COUNT, MEAN, SPREAD): how often, the mean reward, and its sum of squared deviations.
"""

import math

from rekwire.core.arrays import Floats, Ints
from rekwire.core.jit import kernel

START, SIZE, VISITS = 0, 1, 2
COUNT, MEAN, SPREAD = 0, 1, 2
END = -1


@kernel
def add_outcome(
    pairs: Ints, targets: Ints, stats: Floats, used: int, node: int, action: int, target: int,
    reward: float,
) -> tuple[int, bool]:  # fmt: skip
    """Count one outcome in place. Give the rows now used, and whether the outcome is new.

    A block that is full moves to the end at twice its size, for which there must be room.
    """
    start, size = pairs[node, action, START], pairs[node, action, SIZE]
    row = start
    while row < start + size and targets[row] != target:
        row += 1
    is_new = row == start + size
    if is_new:
        if size & (size - 1) == 0:
            for offset in range(size):
                targets[used + offset] = targets[start + offset]
                for column in range(3):
                    stats[used + offset, column] = stats[start + offset, column]
            pairs[node, action, START], row = used, used + size
            used += max(1, 2 * size)
        pairs[node, action, SIZE] += 1
        targets[row] = target
    pairs[node, action, VISITS] += 1
    stats[row, COUNT] += 1
    deviation = reward - stats[row, MEAN]  # Welford's update keeps SPREAD at exactly 0 if it can
    stats[row, MEAN] += deviation / stats[row, COUNT]
    stats[row, SPREAD] += deviation * (reward - stats[row, MEAN])
    return used, is_new


@kernel
def unavoidable_span(pairs: Ints, stats: Floats) -> float:
    """The range, with 0, of the best reward seen in each node that has tried two actions."""
    lowest = highest = 0.0
    for node in range(pairs.shape[0]):
        best, tried = -math.inf, 0
        for action in range(pairs.shape[1]):
            start, size = pairs[node, action, START], pairs[node, action, SIZE]
            tried += size > 0
            for row in range(start, start + size):
                best = max(best, stats[row, MEAN])
        highest = max(highest, best)
        lowest = min(lowest, best) if tried > 1 else lowest
    return highest - lowest
