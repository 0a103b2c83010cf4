"""Which actions are likely to be allowed in states that were never seen."""

import numpy as np

from rekwire.core.arrays import Bools, Ints
from rekwire.models.factored.laws import Throws, find_parents
from rekwire.models.factored.scopes import Cells
from rekwire.models.merged_steps import sums


class Permissions:
    """Learns each action's bit of the `masks` seen at `digits`, as a table over a few variables."""

    def __init__(self, digits: Ints, masks: Bools, sizes: Ints) -> None:
        columns, ones = np.ascontiguousarray(digits.T), np.ones(len(digits), np.int64)
        bits = (Throws(columns, 0 * ones, ones * allowed, ones, 2) for allowed in masks.T)
        scopes = [find_parents(each, sizes, 1)[0] for each in bits]
        self._cells = Cells(scopes, sizes)
        votes = np.where(masks, 1.0, -1.0)
        self._votes = sums(self._cells.of(digits).ravel(), votes.ravel(), self._cells.total)
        self._usual = votes.sum(axis=0) >= 0

    def allowed(self, digits: Ints, optimistic: bool) -> Bools:
        """The masks of some states. Where the data has no say, an optimist allows the action."""
        votes = self._votes[self._cells.of(digits)]
        masks: Bools = np.where(votes == 0, self._usual | optimistic, votes > 0)
        masks[~masks.any(axis=1)] = True
        return masks
