"""What each tried action will probably do next: empirical Bayes over *kinds* of randomness.

A pair is of one of these kinds, in shares that are fitted to the whole problem:
- *closed*: K possible outcomes, with a symmetric Dirichlet law. K = 1 is deterministic.
- *open*: a Dirichlet process around what the node's other actions do.
An outcome that is new to a pair is one of its siblings', or else *fresh*: new to the node.
"""

import math

import numpy as np

from rekwire.core.arrays import Floats, Ints
from rekwire.core.jit import kernel
from rekwire.planning.finite.outcomes import COUNT, END, MEAN, SIZE, SPREAD, START, VISITS

# (K, or 0 if open; the Dirichlet weight of each outcome, or of all if open; prior share)
KINDS = np.array(
    [(1, 1, 0.4)]
    + [(size, weight, 0.025) for size in (2, 3, 4, 6) for weight in (1, 30)]
    + [(0, weight, 0.08) for weight in (0.5, 2, 8, 32, 200)]
)
_RELIABLE = 10.0  # visits past which a sibling's frequencies say little more about the node
_FRESH_NAMES = 20.0  # a fresh outcome is taken for one among so many

# Columns of a node's `moves`, one row an outcome, and of its `sums`, one row an action.
TARGET, TIMES, REWARD, POOLED, LIKELY, OWN = range(6)
FIRST, LAST, BORROWED, FRESH, PAY, NOISE, EVIDENCE, UNSETTLED = range(8)
MOVE_COLUMNS, SUM_COLUMNS = 6, 8


@kernel
def gather(
    pairs: Ints, targets: Ints, stats: Floats, node: int, moves: Floats, sums: Floats, offset: int
) -> float:
    """Copy a node's outcomes to `moves` from `offset`, and pool them. Give the fresh share.

    POOLED is a row's weight in the node's pool, and LIKELY the weight of its outcome there.
    """
    place, total = offset, 0.0
    for action in range(len(sums)):
        start, visits = pairs[node, action, START], pairs[node, action, VISITS]
        sums[action, FIRST], spread = place, 0.0
        for row in range(start, start + pairs[node, action, SIZE]):
            moves[place, TARGET], moves[place, TIMES] = targets[row], stats[row, COUNT]
            moves[place, REWARD] = stats[row, MEAN]
            moves[place, POOLED] = stats[row, COUNT] * _RELIABLE / (visits + _RELIABLE)
            total, spread = total + moves[place, POOLED], spread + stats[row, SPREAD]
            place += 1
        sums[action, LAST], sums[action, EVIDENCE], sums[action, NOISE] = place, visits, spread
    slots = 2 * (place - offset) + 1
    table, unshared = np.zeros((slots, 2)), 0.0  # open addressing: target, weight
    for reading in range(2):
        for row in range(offset, place):
            slot = int(moves[row, TARGET]) * 7919 % slots
            while table[slot, 1] > 0 and table[slot, 0] != moves[row, TARGET]:
                slot = (slot + 1) % slots
            if reading:
                moves[row, LIKELY] = table[slot, 1]
                unshared += moves[row, POOLED] if table[slot, 1] == moves[row, POOLED] else 0.0
            else:
                table[slot, 0] = moves[row, TARGET]
                table[slot, 1] += moves[row, POOLED]
    return (unshared + 1) / (total + 2)


@kernel
def pair_fits(moves: Floats, others: float, fresh: float, shares: Floats, fits: Floats) -> float:
    """Fill `fits` with each kind's posterior for one pair's `moves`, and their OWN column with
    the chance that the siblings give them. `others` is the siblings' weight. Give its scale."""
    scale = (1 - fresh) / others if others > 1e-9 else 0.0
    visits, naming, unnamed, seen = 0.0, 0.0, 1.0, len(moves)
    for row in range(seen):
        shared = scale * (moves[row, LIKELY] - moves[row, POOLED])
        moves[row, OWN] = shared if shared > 0 else fresh / (_FRESH_NAMES + seen)
        naming += math.log(moves[row, OWN] / unnamed)
        unnamed -= moves[row, OWN]
        visits += moves[row, TIMES]
    best = -math.inf
    for kind in range(len(KINDS)):
        size, weight = KINDS[kind, 0], KINDS[kind, 1]
        fit = -math.inf
        if shares[kind] > 0 and not 0 < size < seen:
            fit = math.log(shares[kind]) - _rising(weight * max(size, 1.0), visits)
            for row in range(seen):
                fit += _rising(weight if size else weight * moves[row, OWN], moves[row, TIMES])
                fit += math.log(size - row) if size else 0.0
            fit += naming if size else 0.0
        fits[kind], best = fit, max(best, fit)
    total = 0.0
    for kind in range(len(KINDS)):
        fits[kind] = math.exp(fits[kind] - best)
        total += fits[kind]
    for kind in range(len(KINDS)):
        fits[kind] /= total
    return scale


@kernel
def _rising(base: float, steps: float) -> float:
    """ln(base·(base + 1)·…), with `steps` factors."""
    if steps > 12:
        return math.lgamma(base + steps) - math.lgamma(base)
    product = 1.0
    for step in range(int(steps)):
        product *= base + step
    return math.log(product)


@kernel
def pool_weight(moves: Floats) -> float:
    """The total weight of some rows in their node's pool."""
    total = 0.0
    for row in range(len(moves)):
        total += moves[row, POOLED]
    return total


@kernel
def forecast(
    pairs: Ints, targets: Ints, stats: Floats, node: int, shares: Floats, reward_variance: float,
    moves: Floats, sums: Floats, offset: int,
) -> None:  # fmt: skip
    """Fill a node's `moves` (from `offset`) and `sums`, so that for any function f of the outcome

        E f = Σ own rows OWN·f + BORROWED·Σ the node's rows POOLED·f + FRESH·f(a fresh outcome).

    PAY is the expected reward, NOISE its variance given the outcome, EVIDENCE the visits that
    the forecast is worth, and UNSETTLED is 1 once the pair has shown any randomness.
    """
    fresh = gather(pairs, targets, stats, node, moves, sums, offset)
    rows = moves[offset : int(sums[-1, LAST])]
    total, all_pay, ending, ending_pay = pool_weight(rows), 0.0, 0.0, 0.0
    for row in range(len(rows)):
        all_pay += rows[row, POOLED] * rows[row, REWARD]
        if rows[row, TARGET] <= END:
            ending += rows[row, POOLED]
            ending_pay += rows[row, POOLED] * rows[row, REWARD]
    fits = np.empty(len(KINDS))
    for action in range(len(sums)):
        own, visits = (
            moves[int(sums[action, FIRST]) : int(sums[action, LAST])],
            sums[action, EVIDENCE],
        )
        if visits == 0:
            sums[action, BORROWED], sums[action, FRESH] = (1 - fresh) / max(total, 1e-9), fresh
            sums[action, PAY], sums[action, EVIDENCE], sums[action, UNSETTLED] = 0.0, 1.0, 0.0
            continue
        others = total - pool_weight(own)
        scale = pair_fits(own, others, fresh, shares, fits)
        unnamed = 1.0
        for row in range(len(own)):
            unnamed -= own[row, OWN]
        # Each kind's forecast is a·count + b + c·(siblings' law) + d·(that law on new outcomes).
        a = b = c = d = 0.0
        for kind in range(len(KINDS)):
            size, weight = KINDS[kind, 0], KINDS[kind, 1]
            share = fits[kind] / (visits + weight * max(size, 1.0))
            a += share
            b += share * weight if size else 0.0
            c += 0.0 if size else share * weight
            d += share * weight * (size - len(own)) / unnamed if size else 0.0
        borrowed = (c + d) * scale
        left, pay = 1.0 - borrowed * total, 0.0
        going_on, going_pay = 1e-9, 1e-9 * (all_pay - ending_pay) / max(total - ending, 1e-9)
        other_ending, other_ending_pay, known = ending, ending_pay, 0.0
        for row in range(len(own)):
            chance = a * own[row, TIMES] + b + c * own[row, OWN]
            own[row, OWN] = chance - borrowed * own[row, LIKELY]
            left -= own[row, OWN]
            known, pay = known + chance, pay + chance * own[row, REWARD]
            if own[row, TARGET] <= END:
                other_ending -= own[row, LIKELY]
                other_ending_pay -= _pooled_pay(rows, own[row, TARGET])
            else:
                going_on += own[row, TIMES]
                going_pay += own[row, TIMES] * own[row, REWARD]
        # A new ending pays what endings paid the siblings; any other, what this action pays.
        pay += borrowed * other_ending_pay + left * ending_pay / total
        pay += (1 - known - borrowed * other_ending - left * ending / total) * going_pay / going_on
        spread = sums[action, NOISE]
        sums[action, BORROWED], sums[action, FRESH] = borrowed, max(left, 0.0)
        sums[action, PAY], sums[action, EVIDENCE] = pay, 1 / a
        sums[action, NOISE] = (spread + reward_variance) / (visits - len(own) + 1) / (a * visits)
        sums[action, UNSETTLED] = 1.0 if len(own) > 1 or spread > 0 else 0.0


@kernel
def _pooled_pay(moves: Floats, target: float) -> float:
    total = 0.0
    for row in range(len(moves)):
        total += moves[row, POOLED] * moves[row, REWARD] if moves[row, TARGET] == target else 0.0
    return total
