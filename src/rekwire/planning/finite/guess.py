"""A table of likely values, and the actions that it prefers."""

import math
from typing import Any, Self

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Floats, Ints
from rekwire.core.saveable import State, saved_array
from rekwire.planning.finite import guessing
from rekwire.planning.finite.tally import Tally

_MAX_CELLS = 2**24  # past this, only every so many stages keep their values


class Guess:
    """Values by steps left and node, under one `outlook` (see guessing.py)."""

    def __init__(
        self, tally: Tally, outlook: Floats, unknowns: Floats, values: Floats, stride: int
    ) -> None:
        self.tally, self.outlook, self.unknowns = tally, outlook, unknowns
        self.values, self.stride = values, stride
        self.work = 0  # outcomes visited in planning

    @classmethod
    def plan(cls, tally: Tally, outlook: Floats, unknowns: Floats, tolerance: float) -> Self:
        """Plan on the tally as it is. `unknowns` is the worth of an untried action, by stage."""
        horizon, stride = tally.objective.horizon, 0
        if tally.staged and horizon:
            sweeps, stride = horizon, math.ceil(horizon * (len(tally) + 1) / _MAX_CELLS)
        else:
            sweeps = 1 if horizon else math.ceil(20 / (1 - tally.objective.discount))
        values = np.zeros((1 + (math.ceil(sweeps / stride) if stride else 0), len(tally)))
        done = guessing.induct(
            *tally.arrays(), tally.masks.array, tally.stages.array, tally.sweep_order(),
            unknowns, outlook, sweeps, stride, tolerance, values,
        )  # fmt: skip
        rows = 1 + (math.ceil(done / stride) if stride else 0)
        guess = cls(tally, outlook, unknowns, values[:rows], stride)
        guess.work = done * (tally.outcomes + tally.masks.array.size)
        return guess

    def state(self) -> dict[str, Any]:
        """What `restored` needs."""
        return {name: getattr(self, name) for name in ("outlook", "unknowns", "values", "stride")}

    @classmethod
    def restored(cls, tally: Tally, state: State) -> Self:
        """A saved table, once checked."""
        values = saved_array("values", state["values"], float, (None, None))
        checks.whole("the rows of values", len(values))
        return cls(
            tally,
            saved_array("outlook", state["outlook"], float, (guessing.ENOUGH + 1,)),
            saved_array("unknowns", state["unknowns"], float, (tally.objective.horizon or 1,)),
            values,
            checks.whole("stride", state["stride"], 0),
        )

    def row(self, stage: int) -> int:
        """The row that holds the values at `stage`."""
        if not self.stride:
            return 0
        return min(-((stage - len(self.unknowns)) // self.stride), len(self.values) - 1)

    def action_values(self, node: int, stage: int) -> Floats:
        """The worth of each action, from the node's latest counts and the planned values."""
        tally = self.tally
        unknown = self.unknowns[stage if len(self.unknowns) > 1 else 0]
        following = self.values[self.row(stage + 1)]
        return guessing.node_values(
            tally.pairs.buffer, tally.targets.buffer, tally.stats.buffer, node, following,
            unknown, self.outlook,
        )  # fmt: skip

    def best_actions(self, stage: int) -> Ints:
        """The best action of every node. Nodes that have a stage of their own take `stage` 0."""
        tally = self.tally
        unknowns = self.unknowns[tally.stages.array + stage]
        following = self.values[self.row(stage + 1)]
        return guessing.best_actions(
            *tally.arrays(), tally.masks.array, following, unknowns, self.outlook
        )
