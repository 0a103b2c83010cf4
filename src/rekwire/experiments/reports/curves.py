"""The arithmetic of learning curves."""

import math

import numpy as np
from numpy.typing import ArrayLike

from rekwire.core.arrays import Floats, Ints

POINTS = 300
_RESAMPLES = 2000


def default_window(episodes: int) -> int:
    """How many episodes a curve averages over."""
    return max(1, min(episodes // 10, max(10, episodes // 25)))


def marks(episodes: int, log: bool = False) -> Ints:
    """The counts of episodes, from 1 to all, at which a curve is drawn."""
    spaced = (np.geomspace if log else np.linspace)(1, episodes, min(POINTS, 4 * episodes))
    return np.unique(spaced.round().astype(np.int64))


def trailing_means(values: ArrayLike, ends: Ints, window: int | Ints) -> Floats:
    """Along the last axis, the mean of up to `window` values that finish at each of `ends`."""
    sums = np.cumsum(values, axis=-1, dtype=float)
    starts = np.maximum(ends - window, 0)
    before = np.where(starts > 0, sums[..., starts - 1], 0.0)
    means: Floats = (sums[..., ends - 1] - before) / (ends - starts)
    return means


def episodes_to(returns: ArrayLike, threshold: float, window: int) -> float:
    """The first count of episodes whose last `window` average `threshold` or more; else inf."""
    ends = np.arange(window, np.size(returns) + 1)
    # Sums round, and a threshold is often the very return that every episode earns.
    reached = trailing_means(returns, ends, window) >= threshold - 1e-9 * abs(threshold)
    return float(ends[reached.argmax()]) if reached.any() else math.inf


def ranks_lower(ours: ArrayLike, theirs: ArrayLike) -> bool:
    """Whether `ours` tend to be the smaller: Mann and Whitney's one-sided test, at about 5%."""
    ordered, n, m = np.sort(np.asarray(theirs)), np.size(ours), np.size(theirs)
    beaten = (ordered.searchsorted(ours, "left") + ordered.searchsorted(ours, "right")).sum() / 2
    return bool(n * m / 2 - beaten > 1.645 * math.sqrt(n * m * (n + m + 1) / 12))


def bootstrap(runs: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """The mean over the first axis, and the ends of its 95% percentile bootstrap interval."""
    values = np.asarray(runs, float)
    count = len(values)
    resamples = min(_RESAMPLES, max(200, 10**7 // count))  # memory grows with their product
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    low, high = np.quantile(draws @ values / count, (0.025, 0.975), axis=0)
    return values.mean(axis=0), low, high
