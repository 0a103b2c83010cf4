"""How random a problem is, fitted over all its pairs at once."""

import numpy as np

from rekwire.core.arrays import Floats, Ints
from rekwire.core.jit import kernel
from rekwire.planning.finite.forecast import (
    EVIDENCE,
    FIRST,
    KINDS,
    LAST,
    MOVE_COLUMNS,
    NOISE,
    SUM_COLUMNS,
    gather,
    pair_fits,
    pool_weight,
)

_SAMPLE = 1500  # pairs are enough to fit a dozen shares
_PRIOR_PAIRS = 2.0


def fit_randomness(pairs: Ints, targets: Ints, stats: Floats) -> tuple[Floats, float, float]:
    """(each kind's share of the pairs, the variance of rewards, the share with varying rewards)."""
    prior = KINDS[:, 2].copy()
    stride = 1 + pairs.shape[0] * pairs.shape[1] // _SAMPLE
    fits = np.empty(((len(pairs) // stride + 1) * pairs.shape[1], len(KINDS)))
    scratch = np.empty((len(targets), MOVE_COLUMNS)), np.empty((pairs.shape[1], SUM_COLUMNS))
    count, varying, variance = _likelihoods(pairs, targets, stats, stride, fits, *scratch)
    fits, shares = fits[:count], prior
    for _ in range(15):  # expectation-maximisation
        explained = shares * ((1 / (fits @ shares)) @ fits)
        shares = (explained + _PRIOR_PAIRS * prior) / (count + _PRIOR_PAIRS)
    return shares, variance / max(count, 1), varying / (count + 1)


@kernel
def _likelihoods(
    pairs: Ints, targets: Ints, stats: Floats, stride: int, fits: Floats, moves: Floats,
    sums: Floats,
) -> tuple[int, int, float]:  # fmt: skip
    count, varying, variance, even = 0, 0, 0.0, np.ones(len(KINDS))
    for node in range(0, len(pairs), stride):
        fresh = gather(pairs, targets, stats, node, moves, sums, 0)
        total = pool_weight(moves[: int(sums[-1, LAST])])
        for action in range(len(sums)):
            own = moves[int(sums[action, FIRST]) : int(sums[action, LAST])]
            if sums[action, EVIDENCE] > 1:
                pair_fits(own, total - pool_weight(own), fresh, even, fits[count])
                count += 1
                if sums[action, NOISE] > 0:
                    varying += 1
                    variance += sums[action, NOISE] / (sums[action, EVIDENCE] - len(own))
    return count, varying, variance
