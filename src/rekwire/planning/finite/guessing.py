"""Backward induction on what a tally makes likely, with optimism or caution to taste."""

import math

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.jit import kernel, portable
from rekwire.core.random import first_argmax
from rekwire.planning.finite.outcomes import COUNT, END, MEAN, SIZE, SPREAD, START, VISITS
from rekwire.planning.finite.randomness import repeat_chance

# The entries of an `outlook` array.
SHARE, NOVELTY, REWARD_VARIANCE, DISCOUNT, STEP_COST, DEVIATIONS, HOPE, ENOUGH = range(8)


@portable
def surprise_chance(visits: int, kinds: int, outlook: Floats) -> float:
    """The chance that a tried pair's next outcome is a new one."""
    novelty, random = outlook[NOVELTY], 1.0
    if kinds == 1:
        random = outlook[SHARE] * repeat_chance(float(visits), novelty)
        random /= random + 1 - outlook[SHARE]
    return random * novelty / (visits + novelty)


@kernel(checked=False)
def action_values(
    pairs: Ints, targets: Ints, stats: Floats, node: int, chances: Floats, following: Floats,
    unknown: float, outlook: Floats, q: Floats, squares: Floats,
) -> None:  # fmt: skip
    """Fill `q` for one node, given next step's values. What was never tried is worth `unknown`.

    A new outcome of a tried action is expected to be like those of the node's other actions,
    moved by HOPE towards `unknown`. DEVIATIONS standard errors are added.
    """
    weights = typical = typical_square = 0.0
    for action in range(len(q)):
        start, visits = pairs[node, action, START], pairs[node, action, VISITS]
        if visits == 0:
            continue
        total, square = 0.0, outlook[REWARD_VARIANCE]
        for row in range(start, start + pairs[node, action, SIZE]):
            worth, target = stats[row, MEAN], targets[row]
            if target != END:
                later = following[target] if target < len(following) else unknown
                worth += outlook[DISCOUNT] * later
            total += stats[row, COUNT] * worth
            square += stats[row, COUNT] * worth * worth + stats[row, SPREAD]
        q[action], squares[action] = total / visits, square / visits
        weight = 1 - chances[action]
        weights += weight
        typical += weight * q[action]
        typical_square += weight * squares[action]
    for action in range(len(q)):
        visits, chance = pairs[node, action, VISITS], chances[action]
        if visits < outlook[ENOUGH]:
            q[action] = unknown
            continue
        mean = q[action] + chance * (typical / weights - q[action])
        square = squares[action] + chance * (typical_square / weights - squares[action])
        error = math.sqrt(max(square - mean * mean, 0.0) * (1 - chance) / visits)
        hope = chance * outlook[HOPE] * (unknown - typical / weights)
        q[action] = mean + outlook[DEVIATIONS] * error + hope
        if outlook[HOPE] > 0:
            q[action] = min(q[action], unknown)
        q[action] -= outlook[STEP_COST]


@kernel
def node_values(
    pairs: Ints, targets: Ints, stats: Floats, node: int, following: Floats, unknown: float,
    outlook: Floats,
) -> Floats:  # fmt: skip
    """`action_values` for one node, from its counts as they are now."""
    actions = pairs.shape[1]
    chances, q = np.zeros(actions), np.empty(actions)
    _fill_chances(pairs, node, outlook, chances)
    squares = np.empty(actions)
    action_values(pairs, targets, stats, node, chances, following, unknown, outlook, q, squares)
    return q


@kernel
def best_actions(
    pairs: Ints, targets: Ints, stats: Floats, masks: Bools, following: Floats, unknowns: Floats,
    outlook: Floats,
) -> Ints:  # fmt: skip
    """The first best allowed action of each node. `unknowns` is by node."""
    choices = np.empty(len(pairs), np.int64)
    for node in range(len(pairs)):
        q = node_values(pairs, targets, stats, node, following, unknowns[node], outlook)
        choices[node] = first_argmax(q, masks[node])
    return choices


@portable
def _fill_chances(pairs: Ints, node: int, outlook: Floats, chances: Floats) -> None:
    for action in range(len(chances)):
        visits = pairs[node, action, VISITS]
        if visits > 0:
            chances[action] = surprise_chance(visits, pairs[node, action, SIZE], outlook)


@kernel
def induct(
    pairs: Ints, targets: Ints, stats: Floats, masks: Bools, stages: Ints, order: Ints,
    unknowns: Floats, outlook: Floats, sweeps: int, stride: int, tolerance: float, values: Floats,
) -> int:  # fmt: skip
    """Fill row k of `values` with the values k·`stride` steps from the end; give the sweeps done.

    With `stride` 0 there is one row, updated in place. Sweeps stop once they change nothing.
    `unknowns` is by stage.
    """
    nodes, actions = pairs.shape[:2]
    chances, q, squares = np.zeros((nodes, actions)), np.empty(actions), np.empty(actions)
    for node in range(nodes):
        _fill_chances(pairs, node, outlook, chances[node])
    following = values[0].copy() if stride else values[0]
    current = np.zeros(nodes) if stride else following
    for sweep in range(1, sweeps + 1):
        change = 0.0
        for node in order:
            unknown = unknowns[sweeps - sweep if stride else stages[node]]
            action_values(
                pairs, targets, stats, node, chances[node], following, unknown, outlook, q, squares
            )
            best = -math.inf
            for action in range(actions):
                if masks[node, action]:
                    best = max(best, q[action])
            change = max(change, abs(best - following[node]))
            current[node] = best
        following, current = current, following
        if stride:
            for node in range(nodes):
                values[(sweep + stride - 1) // stride, node] = following[node]
        if change <= tolerance:
            return sweep
    return sweeps
