"""Feature maps that are a basis over the unit cube, with a block for each action."""

from typing import Any, NamedTuple

import numpy as np

from rekwire.core import checks, jit
from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError
from rekwire.core.task import Task
from rekwire.features.base import MAX_FEATURES, FeatureMap


@jit.part
class Scaled(NamedTuple):
    """Moves a state into the unit cube, and hands it to `basis`."""

    basis: Any
    scales: Floats  # a column a row: its origin, and 1/span or, to squash it, 0
    point: Floats  # scratch

    def fill(self, state: Floats, stage: int, out: Floats) -> None:
        for k in range(len(self.point)):
            offset = (state[k] if k < len(state) else float(stage)) - self.scales[k, 0]
            if self.scales[k, 1] > 0:
                self.point[k] = min(max(offset * self.scales[k, 1], 0.0), 1.0)
            else:
                self.point[k] = 0.5 + 0.5 * offset / (1 + abs(offset))
        self.basis.evaluate(self.point, out[0])


class ScaledMap(FeatureMap):
    """Scales each column by its bounds: those of the space, or `bounds=(lows, highs)`.

    Values past the bounds count as on them. A column without bounds is squashed by x/(1 + |x|),
    which suits numbers of about unit size. With `staged`, the stage is one more column.
    """

    def __init__(self, env: Any, bounds: Any, staged: bool) -> None:
        self.task, self.staged = Task.of(env), checks.flag("staged", staged)
        columns = self.task.observations
        low, high = columns.low, columns.high
        self.bounds = None if bounds is None else _checked_bounds(bounds, columns.size)
        if self.bounds is not None:
            low, high = self.bounds
        if staged:
            if self.task.horizon is None:
                raise BadValueError("staged=True needs an environment or Task with a time limit.")
            low, high = np.append(low, 0), np.append(high, self.task.horizon - 1)
        span = np.where(high > low, high - low, 1.0)
        origin = np.where(np.isfinite(span), low, np.clip(0.0, low, high))
        self._scales = np.column_stack([origin, 1 / span])
        self.columns = len(origin)

    def _reserve(self, size: int, remedy: str) -> None:
        self.shape, self.blocks = (1, size), self.task.actions.count
        if self.n_features > MAX_FEATURES or size * self.columns > 16 * MAX_FEATURES:
            raise BadValueError(
                f"{type(self).__name__} would have about 10^{len(str(self.n_features)) - 1} "
                f"features on {self.columns} columns; the limit is {MAX_FEATURES:,}. {remedy}"
            )

    def _use(self, basis: Any) -> None:
        self.filler = Scaled(basis, self._scales, np.zeros(self.columns))

    def _power(self, base: int) -> int:
        """base^columns, or a number past every limit."""
        return int(base ** min(self.columns, 64))


def _checked_bounds(bounds: Any, size: int) -> Floats:
    try:
        low, high = (np.ravel(end) for end in bounds)
    except (TypeError, ValueError):
        raise BadValueError(
            "bounds must be (lows, highs), with a number for each column."
        ) from None
    checked = np.array(
        [checks.vector("bounds[0]", low, size), checks.vector("bounds[1]", high, size)]
    )
    if (checked[0] > checked[1]).any():
        raise BadValueError("bounds must be (lows, highs), with no low above its high.")
    return checked
