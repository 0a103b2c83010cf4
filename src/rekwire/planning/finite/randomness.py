"""How random a problem is, fitted over all its pairs at once."""

import math

import numpy as np

from rekwire.core.arrays import Floats, Ints
from rekwire.core.jit import kernel
from rekwire.planning.finite.outcomes import COUNT, SIZE, SPREAD, START, VISITS

_SAMPLE = 1000  # pairs are enough to fit two numbers


@kernel
def repeat_chance(visits: float, novelty: float) -> float:
    """The chance that a random pair shows one outcome only, in so many visits."""
    return math.exp(math.lgamma(novelty + 1) + math.lgamma(visits) - math.lgamma(novelty + visits))


@kernel
def fit_randomness(pairs: Ints, stats: Floats) -> tuple[float, float, float]:
    """(share of pairs that are random, their novelty α, the variance of rewards).

    A pair is deterministic, or else its next visit brings a new outcome with probability
    α/(visits + α): a Chinese restaurant process. The fit is the posterior mean on a grid.
    """
    flat = pairs.reshape(-1, 3)
    retried = np.empty(len(flat), np.int64)
    count, spread, freedom = 0, 0.0, 0.0
    for pair in range(len(flat)):
        if flat[pair, VISITS] > 1:
            retried[count] = pair
            count += 1
            for row in range(flat[pair, START], flat[pair, START] + flat[pair, SIZE]):
                spread, freedom = spread + stats[row, SPREAD], freedom + stats[row, COUNT] - 1
    fits, best = np.zeros((17, 12)), -math.inf
    for i in range(17):
        log_novelty = 0.5 * i - 3.0
        novelty = math.exp(log_novelty)
        for j in range(12):
            share = _share(j)
            fits[i, j] = math.log(share * (1 - share)) - 0.5 * log_novelty**2
        for index in range(0, count, 1 + count // _SAMPLE):
            visits, kinds = float(flat[retried[index], VISITS]), flat[retried[index], SIZE]
            if kinds > 1:
                fit = kinds * log_novelty + math.lgamma(novelty) - math.lgamma(novelty + visits)
                for j in range(12):
                    fits[i, j] += fit + math.log(_share(j))
            else:
                same = repeat_chance(visits, novelty)
                for j in range(12):
                    fits[i, j] += math.log1p(_share(j) * (same - 1))
        for j in range(12):
            best = max(best, fits[i, j])
    total = shares = logs = 0.0
    for i in range(17):
        for j in range(12):
            weight = math.exp(fits[i, j] - best)
            total += weight
            shares, logs = shares + weight * _share(j), logs + weight * (0.5 * i - 3.0)
    return shares / total, math.exp(logs / total), spread / max(freedom, 1.0)


@kernel
def _share(step: int) -> float:
    return 1 / (1 + math.exp(7.0 - step))
