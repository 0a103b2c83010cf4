"""Gradient boosting with oblivious trees: each level of a tree asks all rows one question.

Such trees (Prokhorenkova et al. 2018) are quick enough to grow a forest for every fold.
They read columns of bytes, a row of `bins` for each.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rekwire.core.arrays import Floats, Ints
from rekwire.core.jit import kernel, portable
from rekwire.regression.scoring import settings

Bytes = NDArray[np.uint8]
Folds = list[tuple[Ints, Ints]]  # for each, the rows to fit and the rows held out
CUTS = 32  # A split tries about this many of a column's 256 bins, others each time.
# A row's pull is a whole number up to PULL, above COUNT bits that count the row, so one addition
# serves a histogram. The sums stay within 32 bits for up to 2**17 rows.
PULL, COUNT = 2.0**13, 20


@portable(checked=False)
def _ask(column: Bytes, least: int, level: int, leaf: Bytes) -> None:
    """Put each row's answer to a level's question in that bit of its `leaf`."""
    bit, below = np.uint8(1 << level), np.uint8(least - 1)
    for i in range(len(leaf)):
        leaf[i] |= bit if column[i] > below else np.uint8(0)


@portable(checked=False)
def _unpack(total: Any) -> tuple[Any, Any]:
    """Return the sum of the pulls, and the count of the rows, in a sum of packed pulls."""
    return np.float32(np.int32(total >> COUNT)), np.float32(np.int32(total & (2**COUNT - 1)))


@kernel(checked=False, fastmath=True)
def _split(
    column: Bytes,
    top: int,
    draw: float,
    leaf: Any,
    pull: Ints,
    count: int,
    sums: Ints,
    penalty: float,
) -> tuple[float, int]:
    """Return the best cut of a column over `count` leaves, and the squares it explains."""
    shift = 0
    while top >> shift > CUTS:
        shift += 1
    offset = int(draw * (1 << shift))
    cuts = (top + offset) >> shift
    for j in range((cuts + 1) * count):
        sums[j] = 0
    for i in range(len(column)):
        sums[np.uint32(((int(column[i]) + offset) >> shift) * count + int(leaf[i]))] += pull[i]
    for cut in range(cuts):
        below, above = sums[cut * count :], sums[(cut + 1) * count :]
        for j in range(count):
            above[j] += below[j]
    best, most, prior, totals = 0, np.float32(-1.0), np.float32(penalty), sums[cuts * count :]
    for cut in range(cuts):
        below, gain = sums[cut * count :], np.float32(0.0)
        for j in range(count):
            (left, few), (right, rest) = _unpack(below[j]), _unpack(totals[j] - below[j])
            gain += left * left / (few + prior) + right * right / (rest + prior)
        if gain > most:
            best, most = cut, gain
    return float(most), ((best + 1) << shift) - offset


@kernel(checked=False, fastmath=True)
def _grow(
    bins: Bytes,
    tops: Ints,
    draws: Floats,
    residuals: Floats,
    questions: Ints,
    values: Floats,
    gains: Floats,
    tuning: tuple[float, float, float],
) -> None:
    """Fill in `questions` and `values` for some trees; update `residuals` and `gains`."""
    rate, penalty, huber = tuning
    size, depth = len(residuals), questions.shape[1]
    leaf, pull = np.empty(size, np.uint8), np.empty(size, np.int64)
    sums = np.empty((CUTS + 2) << depth, np.int64)
    for tree in range(len(values)):
        total = 1e-100
        for i in range(size):
            total += abs(residuals[i])
        unit = huber * total / size / PULL
        for i in range(size):
            steps = min(max(residuals[i] * (1.0 / unit), -PULL), PULL)
            leaf[i], pull[i] = 0, (np.int64(np.int32(steps)) << COUNT) + 1
        before = 0.0
        for level in range(depth):
            best, least, most = 0, 256, -1.0
            for draw in draws[tree, level]:
                c = int(draw)
                gain, cut = _split(
                    bins[c], tops[c], draw - c, leaf, pull, 1 << level, sums, penalty
                )
                if gain > most:
                    best, least, most = c, cut, gain
            questions[tree, level, 0], questions[tree, level, 1] = best, least
            gains[best] += max(most - before, 0.0) * unit * unit / size
            before = most
            _ask(bins[best], least, level, leaf)
        value = values[tree]
        for j in range(len(value)):
            sums[j] = 0
        for i in range(size):
            sums[leaf[i]] += pull[i]
        for j in range(len(value)):
            pulled, rows = _unpack(sums[j])
            value[j] = rate * unit * pulled / (rows + penalty)
        for i in range(size):
            residuals[i] -= value[leaf[i]]


@kernel(checked=False)
def _add(bins: Bytes, questions: Ints, values: Floats, total: Floats) -> None:
    """Add what these trees say of each row to `total`."""
    leaf = np.empty(len(total), np.uint8)
    for tree in range(len(values)):
        for i in range(len(leaf)):
            leaf[i] = 0
        for level in range(questions.shape[1]):
            _ask(bins[questions[tree, level, 0]], questions[tree, level, 1], level, leaf)
        value = values[tree]
        for i in range(len(leaf)):
            total[i] += value[leaf[i]]


def edges_of(values: Floats, count: int = 256) -> Floats:
    """Return the edges of bins that hold equal shares of these values."""
    return np.sort(values)[np.arange(1, count) * len(values) // count]


class Forest:
    """Trees whose values add up."""

    def __init__(self, depth: int) -> None:
        self.questions = np.zeros((0, depth, 2), np.int64)  # a column, and its least bin for "yes"
        self.values = np.zeros((0, 2**depth))

    def predict(self, bins: Bytes) -> Floats:
        """Return the sum of the trees at each row."""
        total = np.zeros(bins.shape[1])
        _add(bins, self.questions, self.values, total)
        return total


def boost(
    tables: list[Bytes], residuals: list[Floats], folds: Folds, depth: int
) -> tuple[list[Forest], list[Floats], Floats]:
    """Grow a forest for each fold, for as long as their held-out errors fall together.

    Each fold has its own table and residuals. Returns the forests, what each adds to its
    held-out rows, and each column's gain.
    """
    rng, width = np.random.default_rng(0), len(tables[0])
    tops = np.max([table.max(axis=1) for table in tables], axis=0).astype(np.int64)
    varied = np.flatnonzero(tops)
    fit, held = (
        [t.take(f[side], axis=1) for t, f in zip(tables, folds, strict=True)] for side in (0, 1)
    )
    left, wanted = ([r[f[side]] for r, f in zip(residuals, folds, strict=True)] for side in (0, 1))
    forests, added, gains = (
        [Forest(depth) for _ in folds],
        [0.0 * w for w in wanted],
        np.zeros(width),
    )
    error = sum(np.abs(w).sum() for w in wanted)
    # Each split chooses among a few of the columns.
    tried = max(min(len(varied), 3), round(min(0.5 * len(varied), 1.5 * len(varied) ** 0.5)))
    for _ in range(0, settings.MAX_TREES if tried else 0, settings.ROUND):
        grown, sums, gained = [], [a.copy() for a in added], np.zeros(width)
        for k in range(len(folds)):
            questions = np.zeros((settings.ROUND, depth, 2), np.int64)
            values = np.zeros((settings.ROUND, 2**depth))
            # A draw's whole part is a column, and its fraction says which cuts to try.
            choices = rng.permuted(np.tile(varied, (settings.ROUND, depth, 1)), axis=2)[..., :tried]
            draws = choices + 0.999 * rng.random(choices.shape)
            tuning = settings.RATE, settings.PENALTY, settings.HUBER
            _grow(fit[k], tops, draws, left[k], questions, values, gained, tuning)
            _add(held[k], questions, values, sums[k])
            grown.append((questions, values))
        before, error = error, sum(np.abs(w - s).sum() for w, s in zip(wanted, sums, strict=True))
        if error < before:
            added, gains = sums, gains + gained
            for forest, (questions, values) in zip(forests, grown, strict=True):
                forest.questions = np.concatenate([forest.questions, questions])
                forest.values = np.concatenate([forest.values, values])
        if error >= (1.0 - settings.PROGRESS) * before:
            break
    return forests, added, gains / len(folds)
