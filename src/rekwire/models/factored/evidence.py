"""How well a set of parents explains a variable: the log-probability of its values."""

import math

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.jit import kernel, portable


@portable(checked=False)
def _evidence(counts: Ints, less: Ints, logs: Floats, starts: Ints) -> float:
    """The marginal likelihood of a die in each cell, for the throws `counts - less`."""
    total, faces = 0.0, counts.shape[1]
    for cell in range(len(counts)):
        throws = 0
        for face in range(faces):
            count = counts[cell, face] - less[cell, face]
            total += float(logs[starts[face] + count])
            throws += count
        total -= float(logs[starts[faces] + throws])
    return total


@kernel(checked=False)
def pooled_evidence(
    columns: Ints, sizes: Ints, scope: Ints, actions: Ints, faces: Ints, counts: Ints,
    logs: Floats, starts: Ints, special: Bools,
) -> float:  # fmt: skip
    """The score of `scope`, when all actions share their dice but those marked in `special`.

    It marks the actions whose data pays for dice of their own. `logs[starts[face] + n]` is the log
    of the rising factorial of the face's prior weight, and the last of `starts` is for their sum.
    """
    cells = 1
    for column in scope:
        cells *= sizes[column]
    table = np.zeros((len(special) + 2, cells, len(starts) - 1), np.int64)
    pool, nothing = table[-2], table[-1]
    for row in range(len(counts)):
        cell = 0
        for column in scope:
            cell = cell * sizes[column] + columns[column, row]
        table[actions[row], cell, faces[row]] += counts[row]
        pool[cell, faces[row]] += counts[row]
    price, score = math.log(len(special)) + 1, 0.0
    gains, own = np.zeros(len(special)), np.zeros(len(special))
    for action in range(len(special)):
        special[action], own[action] = (
            False,
            _evidence(table[action], nothing, logs, starts) - price,
        )
    while True:
        together, best = _evidence(pool, nothing, logs, starts), 0.0
        for action in range(len(special)):
            rest = -math.inf if special[action] else _evidence(pool, table[action], logs, starts)
            gains[action] = own[action] + rest - together
            best = max(best, gains[action])
        if best <= 0:
            return score + together
        for action in range(len(special)):
            if gains[action] >= best / 2:
                special[action] = True
                score += own[action]
                for cell in range(cells):
                    for face in range(pool.shape[1]):
                        pool[cell, face] -= table[action, cell, face]
