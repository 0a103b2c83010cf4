"""One feature for each state and action."""

from typing import Any, NamedTuple

import numpy as np

from rekwire.core import checks, jit
from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError
from rekwire.core.task import Task
from rekwire.features.base import MAX_FEATURES, FeatureMap


@jit.part
class _Indicator(NamedTuple):
    low: Floats
    counts: Floats

    def fill(self, state: Floats, stage: int, out: Floats) -> None:
        cell = 0.0
        for k in range(len(self.low)):
            value = state[k] if k < len(state) else min(stage, self.counts[k] - 1)
            cell = cell * self.counts[k] + value - self.low[k]
        for k in range(out.shape[1]):
            out[0, k] = 0.0
        out[0, int(cell)] = 1.0


class OneHot(FeatureMap):
    """A 1 for the state and action (and, with `staged`, the stage), and zeros elsewhere.

    The agents keep these as a table of the states visited, so the space may be of any size.
    Only a learner of your own, or calling the map, spells the vectors out.
    """

    def __init__(self, env: Any, *, staged: bool = False) -> None:
        self.task, self.staged = Task.of(env), checks.flag("staged", staged)
        columns = self.task.observations
        if not columns.countable:
            raise BadValueError(
                f"OneHot needs integer observations, not {columns.space}. Use Rbf or Tiles."
            )
        low, counts = columns.low, columns.high - columns.low + 1
        if staged:
            if self.task.horizon is None:
                raise BadValueError("staged=True needs an environment or Task with a time limit.")
            low, counts = np.append(low, 0), np.append(counts, self.task.horizon)
        self.filler, self.blocks = _Indicator(low, counts), self.task.actions.count

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        """One row, with an entry for each state."""
        if np.log(self.filler.counts).sum() > np.log((MAX_FEATURES + 0.5) / self.blocks):
            raise BadValueError(
                f"One-hot vectors for {self.task.observation_space} would be longer than "
                f"{MAX_FEATURES:,}. Leave out `learner`, or pass other features."
            )
        return 1, int(self.filler.counts.prod())

    def __repr__(self) -> str:
        return "OneHot"
