"""All the states of a finite space, numbered."""

import math
from typing import Self

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.spaces import Columns
from rekwire.core.state_index import StateIndex


class Numbering:
    """A space's columns as digits from 0, and its states as numbers, last digit fastest."""

    def __init__(self, low: Floats, high: Floats) -> None:
        self.low, self.high = low, high
        self.sizes: Ints = (high - low + 1).astype(np.int64)
        self.count: int = math.prod(self.sizes.tolist())
        fits = self.count < 2**53  # only then are states ever numbered
        self._strides = np.array(
            [math.prod(self.sizes[k + 1 :]) if fits else 0 for k in range(len(low))]
        )

    @classmethod
    def of(cls, columns: Columns, user: str) -> Self:
        """That of a whole space, which the model `user` needs to be finite."""
        if columns.count is None:
            raise BadValueError(
                f"The {user} model needs bounded integer observations, but the space is "
                f"{columns.space}. Use auto_agent, which picks a model to fit."
            )
        return cls(columns.low, columns.high)

    def digits(self, states: Floats) -> Ints:
        """The columns of one state or many, each from 0. One out of bounds is at its bound."""
        return (np.minimum(np.maximum(states, self.low), self.high) - self.low).astype(np.int64)

    def numbers(self, states: Floats) -> Ints:
        """The numbers of one state or many."""
        numbers: Ints = self.digits(states) @ self._strides
        return numbers

    def states(self) -> Floats:
        """Every state, in order."""
        every: Floats = np.arange(self.count)[:, None] // self._strides % self.sizes + self.low
        return every

    def masks_and_starts(self, index: StateIndex) -> tuple[Bools, Bools, Ints]:
        """`StateIndex.renumbered`, by these numbers."""
        return index.renumbered(self.numbers(index.states.array), self.count)
