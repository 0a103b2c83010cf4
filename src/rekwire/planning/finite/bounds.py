"""Backward induction on the best case that a tally's confidence sets allow."""

import math

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.jit import kernel
from rekwire.planning.finite.confidence import ball_maximum, ball_radius, mean_floor, unseen_mass
from rekwire.planning.finite.outcomes import COUNT, END, MEAN, SIZE, SPREAD, START, VISITS

RADIUS, UNSEEN = 0, 1
# Shares of a pair's δ. While a pair's rewards have been a function of its next state, a new
# reward counts as a new outcome; after that, rewards have their own bounds.
_FIXED_BALL, _FIXED_UNSEEN, _NOISY_EACH = 0.35, 0.45, 0.05


@kernel
def confidence_sets(
    pairs: Ints, stats: Floats, found_at: Ints, levels: Floats, lowest: float, highest: float
) -> tuple[Floats, Floats]:
    """(RADIUS, UNSEEN) for each pair, and bounds (-low, high) on each outcome's mean reward.

    Those of one pair in node s all hold with probability 1 - exp(-levels[s]).
    """
    sets = np.zeros((pairs.shape[0], pairs.shape[1], 2))
    rewards = np.zeros((2, len(stats)))
    counts = stats[:, COUNT].copy()
    for node in range(pairs.shape[0]):
        for action in range(pairs.shape[1]):
            start, size = pairs[node, action, START], pairs[node, action, SIZE]
            noisy = False
            for row in range(start, start + size):
                noisy = noisy or stats[row, SPREAD] != 0
            rare = levels[node] - math.log(_NOISY_EACH)
            ball = rare if noisy else levels[node] - math.log(_FIXED_BALL)
            unseen = rare if noisy else levels[node] - math.log(_FIXED_UNSEEN)
            quiet = float(pairs[node, action, VISITS] - found_at[node, action])
            sets[node, action, RADIUS] = ball_radius(counts[start : start + size], ball)
            sets[node, action, UNSEEN] = unseen_mass(size, quiet, unseen)
            for rank in range(1, size + 1):
                row = start + rank - 1
                count, mean, spread = stats[row, COUNT], stats[row, MEAN], abs(stats[row, SPREAD])
                rewards[0, row], rewards[1, row] = -mean, mean
                if noisy:
                    level = rare + math.log(rank * (rank + 1.0))
                    rewards[0, row] = -mean_floor(count, mean, spread, lowest, level)
                    rewards[1, row] = -mean_floor(count, -mean, spread, -highest, level)
    return sets, rewards


@kernel
def best_case(
    pairs: Ints, targets: Ints, counts: Floats, sets: Floats, rewards: Floats, masks: Bools,
    stages: Ints, order: Ints, caps: Floats, hopes: Floats, top_reward: float, discount: float,
    sweeps: int, sign: float, nudge: float, policy: Ints, follow: bool, values: Floats,
) -> None:  # fmt: skip
    """Fill `values` with upper bounds on `sign` times the value; `rewards` and `caps` match.

    By stage, `caps` bound any outcome's worth, and `hopes` that of an outcome never seen.

    With `follow` the value is `policy`'s; otherwise it is the optimal one, and `policy` is filled
    with the actions that attain the bound. `values` has a row for each stage and a last one of
    zeros, or a single row that starts at its caps and stays valid after each of `sweeps` sweeps.
    A finite `top_reward` says that every state has been seen, so a new outcome leads to one of
    them. `nudge` is a cost for well-tried actions, for steering only.
    """
    staged = len(values) > 1
    worth = np.empty(len(counts))
    for sweep in range(sweeps):
        here = len(values) - 2 - sweep if staged else 0
        following = values[here + 1 if staged else 0]
        furthest, change = 0.0, 0.0
        for node in order:
            furthest = max(furthest, following[node])
        for node in order:
            cap = caps[here if staged else stages[node]]
            surprise = min(
                hopes[here if staged else stages[node]], top_reward + discount * furthest
            )
            best, choice = -math.inf, policy[here, node]
            for action in range(pairs.shape[1]):
                if action != policy[here, node] if follow else not masks[node, action]:
                    continue
                start, visits = pairs[node, action, START], pairs[node, action, VISITS]
                stop, bound = start + pairs[node, action, SIZE], surprise
                if visits > 0:
                    for row in range(start, stop):
                        later = 0.0 if targets[row] <= END else following[targets[row]]
                        worth[row] = min(cap, rewards[row] + discount * later)
                    radius = sets[node, action, RADIUS]
                    bound = ball_maximum(counts[start:stop], worth[start:stop], radius)
                    bound += sets[node, action, UNSEEN] * max(surprise - bound, 0.0)
                    bound -= nudge * (1 - 1 / math.sqrt(visits + 1.0))
                if sign * bound > best:
                    best, choice = sign * bound, action
            change = max(change, abs(sign * best - values[here, node]) / (abs(cap) + 1e-300))
            values[here, node], policy[here, node] = sign * best, choice
        if not staged and change < 1e-13:
            break
