"""Backward induction on a forecast, with optimism or caution to taste."""

import math

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.jit import kernel
from rekwire.planning.finite.forecast import (
    BORROWED,
    EVIDENCE,
    FIRST,
    FRESH,
    LAST,
    MOVE_COLUMNS,
    NOISE,
    OWN,
    PAY,
    POOLED,
    REWARD,
    SUM_COLUMNS,
    TARGET,
    TIMES,
    UNSETTLED,
    forecast,
)
from rekwire.planning.finite.outcomes import SIZE

# The entries of an `outlook` array.
DISCOUNT, STEP_COST, DEVIATIONS, REWARD_DEVIATIONS, HOPE, ENOUGH = range(6)


@kernel(checked=False)
def action_values(
    moves: Floats, sums: Floats, node: int, following: Floats, unknown: float, outlook: Floats,
    q: Floats,
) -> None:  # fmt: skip
    """Fill `q` for one node, given the next step's values.

    An untried action is worth `unknown`, and so is one that has shown no randomness in fewer
    than ENOUGH tries. A fresh outcome is like the node's usual ones, moved by HOPE towards
    `unknown`. DEVIATIONS standard errors are added.
    """
    weight = pooled = pooled_worth = pooled_square = 0.0
    for row in range(int(sums[node, 0, FIRST]), int(sums[node, -1, LAST])):
        later = _later(moves[row, TARGET], following, unknown) * outlook[DISCOUNT]
        worth, share = moves[row, REWARD] + later, moves[row, POOLED]
        weight, pooled = weight + share, pooled + share * later
        pooled_worth, pooled_square = pooled_worth + share * worth, pooled_square + share * worth**2
    for action in range(len(q)):
        first, last = int(sums[node, action, FIRST]), int(sums[node, action, LAST])
        tries = moves[first, TIMES] if first < last else 0.0
        if weight == 0 or (tries < outlook[ENOUGH] and not sums[node, action, UNSETTLED]):
            q[action] = unknown
            continue
        fresh = sums[node, action, FRESH]
        usual = sums[node, action, BORROWED] + fresh / weight
        value = sums[node, action, PAY] + usual * (pooled if tries else pooled_worth)
        mean, square = usual * pooled_worth, usual * pooled_square
        for row in range(first, last):
            later = _later(moves[row, TARGET], following, unknown) * outlook[DISCOUNT]
            worth, share = moves[row, REWARD] + later, moves[row, OWN]
            value += share * later
            mean, square = mean + share * worth, square + share * worth**2
        variance = max(square - mean**2, 0.0) * outlook[DEVIATIONS] ** 2
        variance += sums[node, action, NOISE] * outlook[REWARD_DEVIATIONS] ** 2
        error = math.sqrt(variance / sums[node, action, EVIDENCE])
        value += math.copysign(error, outlook[REWARD_DEVIATIONS])
        hope = unknown - outlook[HOPE] - pooled_worth / weight
        q[action] = value + fresh * max(hope, 0.0) - outlook[STEP_COST]


@kernel(checked=False)
def _later(target: float, following: Floats, unknown: float) -> float:
    if target < 0:
        return 0.0
    return following[int(target)] if target < len(following) else unknown


@kernel
def forecast_nodes(
    pairs: Ints, targets: Ints, stats: Floats, first: int, count: int, shares: Floats,
    reward_variance: float,
) -> tuple[Floats, Floats]:  # fmt: skip
    """(moves, sums) for `count` nodes from `first` on."""
    rows = 0
    for node in range(first, first + count):
        for action in range(pairs.shape[1]):
            rows += pairs[node, action, SIZE]
    moves, sums = np.empty((rows, MOVE_COLUMNS)), np.empty((count, pairs.shape[1], SUM_COLUMNS))
    offset = np.int64(0)
    for node in range(count):
        forecast(
            pairs, targets, stats, first + node, shares, reward_variance, moves, sums[node], offset
        )
        offset = np.int64(sums[node, -1, LAST])
    return moves, sums


@kernel
def stage_values(
    moves: Floats, sums: Floats, following: Floats, unknowns: Floats, outlook: Floats
) -> Floats:
    """`action_values` for every node of a forecast. `unknowns` is by node."""
    q = np.empty(sums.shape[:2])
    for node in range(len(sums)):
        action_values(moves, sums, node, following, unknowns[node], outlook, q[node])
    return q


@kernel
def induct(
    moves: Floats, sums: Floats, masks: Bools, stages: Ints, order: Ints, unknowns: Floats,
    outlook: Floats, sweeps: int, stride: int, tolerance: float, values: Floats,
) -> int:  # fmt: skip
    """Fill row k of `values` with the values k·`stride` steps from the end; give the sweeps done.

    With `stride` 0 there is one row, updated in place. Sweeps stop once they change nothing.
    `unknowns` is by stage.
    """
    nodes, actions = sums.shape[:2]
    q, following = np.empty(actions), np.zeros(nodes)
    current = np.zeros(nodes) if stride else following
    for sweep in range(1, sweeps + 1):
        change, row = 0.0, (sweep + stride - 1) // stride if stride else 0
        for node in order:
            unknown = unknowns[sweeps - sweep if stride else stages[node]]
            action_values(moves, sums, node, following, unknown, outlook, q)
            best = -math.inf
            for action in range(actions):
                if masks[node, action]:
                    best = max(best, q[action])
            change = max(change, abs(best - following[node]))
            current[node] = values[row, node] = best
        following, current = current, following
        if change <= tolerance:
            return sweep
    return sweeps
