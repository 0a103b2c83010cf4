"""How often each action led where, in memory that follows the outcomes seen.

`pairs[node, action]` is (START, SIZE, VISITS, FOUND_AT): that pair's outcomes are rows START to
START + SIZE of `targets` and `stats`, in order of discovery, and the latest was found on visit
FOUND_AT. A target is the next state's node; at or below END it is an ending, told apart from others
by a hash of its observation. A row of `stats` is (COUNT, MEAN, SPREAD): how often, the mean reward,
and its sum of squared deviations.
"""

import zlib
from typing import Any

import numpy as np

from rekwire.core.arrays import Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.jit import kernel
from rekwire.core.rows import Rows
from rekwire.core.saveable import Saveable, State, saved_array

START, SIZE, VISITS, FOUND_AT = range(4)
COUNT, MEAN, SPREAD = range(3)
NODE, ACTION, TARGET, REWARD, STAGE, RANK = range(6)  # of a batch of steps
END = -1
LOST = -(2**33)  # the target of a step whose result was not observed


def ending(observation: Floats) -> int:
    """The target of a step that ended in `observation`."""
    return END - zlib.crc32(observation.tobytes())


@kernel
def _add(
    pairs: Ints, targets: Ints, stats: Floats, used: int, node: int, action: int, target: int,
    reward: float,
) -> tuple[int, int, int, bool]:  # fmt: skip
    """Count one outcome in place. Give the rows now used, or -1 if there is no room; the outcome's
    rank and the pair's visits; and whether it is new. A full block moves to the end, doubled.
    """
    start, size = pairs[node, action, START], pairs[node, action, SIZE]
    rank = 0
    while rank < size and targets[start + rank] != target:
        rank += 1
    if rank == size:
        if size & (size - 1) == 0:
            if used + max(1, 2 * size) > len(targets):
                return -1, size, 0, True
            for offset in range(size):
                targets[used + offset] = targets[start + offset]
                for column in range(3):
                    stats[used + offset, column] = stats[start + offset, column]
            pairs[node, action, START] = start = used
            used += max(1, 2 * size)
        pairs[node, action, SIZE] += 1
        pairs[node, action, FOUND_AT] = pairs[node, action, VISITS] + 1
        targets[start + rank] = target
    row = start + rank
    pairs[node, action, VISITS] += 1
    stats[row, COUNT] += 1
    deviation = reward - stats[row, MEAN]  # Welford's update keeps SPREAD at exactly 0 if it can
    stats[row, MEAN] += deviation / stats[row, COUNT]
    stats[row, SPREAD] += deviation * (reward - stats[row, MEAN])
    return used, rank, pairs[node, action, VISITS], rank == size


@kernel
def _add_many(
    pairs: Ints, targets: Ints, stats: Floats, used: int, steps: Floats
) -> tuple[int, int, int, int]:
    """Count `steps` while there is room. Give the rows used, steps done, new pairs and outcomes."""
    tried = found = 0
    for done in range(len(steps)):
        node, action, target = (
            int(steps[done, NODE]),
            int(steps[done, ACTION]),
            int(steps[done, TARGET]),
        )
        now, rank, visits, is_new = _add(
            pairs, targets, stats, used, node, action, target, steps[done, REWARD]
        )
        if now < 0:
            return used, done, tried, found
        used, steps[done, RANK] = now, rank
        tried, found = tried + (visits == 1), found + is_new
    return used, len(steps), tried, found


class Outcomes(Saveable):
    """The arrays that this module describes, and their totals."""

    def __init__(self, actions: int) -> None:
        self.pairs = Rows((actions, 4), "int64")
        self.targets, self.stats = Rows((), "int64"), Rows((3,))
        self.steps = self.tried = self.outcomes = 0  # in all: steps, distinct pairs, outcomes

    def add(self, node: int, action: int, target: int, reward: float) -> int:
        """Count one step, and give its pair's visits."""
        targets, stats = self.targets, self.stats
        used, size, visits, is_new = _add(
            self.pairs.buffer, targets.buffer, stats.buffer, targets.count, node, action, target,
            reward,
        )  # fmt: skip
        if used < 0:
            self._reserve(2 * size + 1)
            return self.add(node, action, target, reward)
        self.steps += 1
        if is_new:
            targets.count = stats.count = used
            self.outcomes += 1
            self.tried += visits == 1
        return visits

    def add_many(self, steps: Floats) -> None:
        """Count a batch of steps, and fill in the RANK of each among its pair's outcomes."""
        targets, stats = self.targets, self.stats
        while True:
            used, done, tried, found = _add_many(
                self.pairs.buffer, targets.buffer, stats.buffer, targets.count, steps
            )
            targets.count = stats.count = used
            self.steps, self.tried = self.steps + done, self.tried + tried
            self.outcomes += found
            if done == len(steps):
                return
            steps = steps[done:]
            self._reserve(len(targets.buffer) - used + 1)

    def grow(self, nodes: int) -> None:
        """Have at least so many nodes."""
        self.pairs.grown(nodes)

    def arrays(self) -> tuple[Ints, Ints, Floats]:
        """(pairs, targets, stats), for kernels."""
        return self.pairs.array, self.targets.array, self.stats.array

    def targets_of(self, node: int, action: int) -> Ints:
        """Where one pair has led."""
        start, size = self.pairs.buffer[node, action, :VISITS]
        return self.targets.buffer[start : start + size]

    def rows_in_use(self) -> Ints:
        """The rows of `targets` and `stats` that hold outcomes, pair after pair."""
        starts, sizes = (self.pairs.array[..., column].ravel() for column in (START, SIZE))
        rows: Ints = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
        return rows

    def owners(self) -> Ints:
        """For each of `rows_in_use`, its pair: node * actions + action."""
        sizes = self.pairs.array[..., SIZE].ravel()
        return np.repeat(np.arange(len(sizes)), sizes)

    def _reserve(self, extra: int) -> None:
        self.targets.reserve(extra)
        self.stats.reserve(extra)

    def state(self) -> dict[str, Any]:
        rows, pairs = self.rows_in_use(), self.pairs.array
        return super().state() | {
            "sizes": pairs[..., SIZE],
            "found_at": pairs[..., FOUND_AT],
            "targets": self.targets.array[rows],
            "stats": self.stats.array[rows],
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        actions, last = self.pairs.shape[0], len(state["sizes"]) - 1
        targets = saved_array("targets", state["targets"], np.int64, (None,), (LOST, last))
        stats = saved_array("stats", state["stats"], float, (len(targets), 3))
        sizes = saved_array("sizes", state["sizes"], np.int64, (None, actions), (0, len(targets)))
        found_at = saved_array("found_at", state["found_at"], np.int64, sizes.shape, (0, 2**53))
        saved_array("counts", stats[:, COUNT], float, (None,), (1, 2**53))
        if sizes.sum() != len(targets) or not np.isfinite(stats).all():
            raise BadValueError("The saved counts disagree with each other.")
        owners = np.repeat(np.arange(sizes.size), sizes.ravel())
        if ((np.diff(targets[np.lexsort((targets, owners))]) == 0) & (np.diff(owners) == 0)).any():
            raise BadValueError("The saved counts list an outcome twice.")
        room = np.where(sizes > 0, 2 ** np.ceil(np.log2(sizes.clip(1))), 0).astype(np.int64)
        starts = room.cumsum().reshape(sizes.shape) - room
        visits = np.bincount(owners, stats[:, COUNT], sizes.size).astype(np.int64)
        pairs = np.stack([starts, sizes, visits.reshape(sizes.shape), found_at], axis=2)
        self.pairs.restore({"rows": pairs})
        self.targets, self.stats = Rows((), "int64"), Rows((3,))
        self._reserve(used := int(room.sum()))
        for table, values in ((self.targets, targets), (self.stats, stats)):
            table.count = used
            table.buffer[self.rows_in_use()] = values
        self.steps, self.outcomes = int(visits.sum()), len(targets)
        self.tried = int(np.count_nonzero(sizes))
