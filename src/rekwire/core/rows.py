"""An array that grows."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rekwire.core.saveable import Saveable, State, saved_array


class Rows(Saveable):
    """Rows of one shape, appended in amortised constant time. Unused rows hold `fill`."""

    def __init__(
        self, shape: tuple[int, ...] = (), dtype: DTypeLike = "float64", fill: float = 0
    ) -> None:
        self.shape, self.dtype, self.fill = tuple(shape), np.dtype(dtype).name, fill
        self.buffer: NDArray[Any] = np.full((1, *shape), fill, dtype)
        self.count = 0

    def __len__(self) -> int:
        return self.count

    @property
    def array(self) -> NDArray[Any]:
        """A view of the rows in use, good until the next `reserve` or `append`."""
        return self.buffer[: self.count]

    def reserve(self, extra: int) -> None:
        """Make room for `extra` more rows, which may replace `buffer`."""
        if self.count + extra > len(self.buffer):
            size = max(self.count + extra, len(self.buffer) * 3 // 2 + 8)
            grown = np.full((size, *self.shape), self.fill, self.dtype)
            grown[: self.count] = self.array
            self.buffer = grown

    def grown(self, count: int) -> NDArray[Any]:
        """`array`, once it has at least so many rows."""
        if count > self.count:
            self.reserve(count - self.count)
            self.count = count
        return self.array

    def append(self, row: Any) -> int:
        """Add a row, and give its index."""
        self.reserve(1)
        self.buffer[self.count] = row
        self.count += 1
        return self.count - 1

    def state(self) -> dict[str, Any]:
        return {"rows": self.array}

    def restore(self, state: State) -> None:
        self.buffer = saved_array("rows", state["rows"], self.dtype, (None, *self.shape))
        self.count = len(self.buffer)
