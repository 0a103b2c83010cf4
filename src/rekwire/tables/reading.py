"""What the readers of numbers and of times share."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints


class Reading(NamedTuple):
    """Cells as floats, which are NaN where missing or unreadable."""

    values: Floats
    unreadable: Bools
    offsets: Floats | float = 0.0  # of times: how many seconds the local clock is ahead of UTC

    def differences(self, other: "Reading") -> Ints:
        """Return the rows that are read otherwise."""
        both_missing = np.isnan(self.values) & np.isnan(other.values)
        return np.flatnonzero((self.values != other.values) & ~both_missing)


class Reader(Protocol):
    """One way to read a column of text."""

    label: str

    def __call__(self, cells: Any) -> Reading:
        """Return what an Arrow array of text says."""


def distinct(cells: Any) -> tuple[list[Any], Ints]:
    """Return an Arrow array's distinct values, and each cell's place among them: -1 for null."""
    encoded = cells.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()
