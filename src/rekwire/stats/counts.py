"""The states seen in a problem with integer observations, and the outcomes of their actions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.objective import Objective
from rekwire.core.rows import Rows
from rekwire.core.saveable import State, saved_array
from rekwire.core.task import Task
from rekwire.stats.outcomes import VISITS, Outcomes


class Counts(Outcomes):
    """`Outcomes` by state. A *node* is a state's index, in order of discovery.

    While `by_stage`, a state has one node for each stage.
    """

    _state = {"by_stage": "by_stage", "states": "states", "stages": "stages", "masks": "masks"}
    _splits = False  # whether a refutation may turn `by_stage` on

    def __init__(self, env: Task, objective: Objective) -> None:
        if not env.observations.countable:
            raise BadValueError(
                f"A tabular model needs integer observations, but the space is "
                f"{env.observation_space}. Use auto_agent, which picks a model to fit."
            )
        super().__init__(env.actions.count)
        self.task, self.objective, self.by_stage = env, objective, not objective.stationary
        self.states = Rows((env.observations.size,))
        self.stages = Rows((), "int64")  # all 0 unless `by_stage`
        self.masks = Rows((env.actions.count,), "bool")
        self.edits = 0  # changes other than new steps and nodes
        self._nodes: dict[Any, int] = {}
        self._mask_arrays: list[Bools | None] = []  # by node; the same array needs no comparing

    def __len__(self) -> int:
        return len(self.states)

    @property
    def staged(self) -> bool:
        """Whether a node's value depends on the stage, so that tables need a row for each."""
        return self.objective.horizon is not None and not self.by_stage

    @property
    def version(self) -> tuple[int, int, int]:
        """Changes whenever anything that a plan or a bound rests on does."""
        return self.steps, len(self), self.edits

    def find(self, state: Floats, stage: int) -> int:
        """The node of `state`, or -1 if it was never seen."""
        return _find(self._nodes, self.by_stage, state, stage)

    def finder(self) -> Callable[[Floats, int], int]:
        """`find` as it is now."""
        return functools.partial(_find, dict(self._nodes), self.by_stage)

    def enter(self, state: Floats, stage: int, mask: Bools) -> int:
        """The node of `state`, made if need be; `mask` becomes its mask."""
        key = (state.tobytes(), stage) if self.by_stage else state.tobytes()
        node = self._nodes.get(key)
        if node is None:
            floats = (len(self) + 1) * (4 * len(mask) + len(state))
            checks.fits_memory("The table of visited states", floats, "Use a factored model.")
            node = self._nodes[key] = self.states.append(state)
            self.stages.append(stage if self.by_stage else 0)
            self.masks.append(mask)
            self.pairs.append(0)
            self._mask_arrays.append(mask)
        elif mask is not self._mask_arrays[node]:
            self.edits += self.masks.buffer[node].tobytes() != mask.tobytes()
            self.masks.buffer[node] = self._mask_arrays[node] = mask
        return node

    def visits(self, state: Floats, stage: int) -> Ints:
        """How often each action was tried in `state`."""
        node = self.find(state, stage)
        if node < 0:
            return np.zeros(self.task.actions.count, np.int64)
        return self.pairs.buffer[node, :, VISITS]

    def sweep_order(self) -> Ints:
        """The nodes, latest stage and latest discovery first: values flow backwards."""
        return np.ascontiguousarray(np.argsort(self.stages.array, kind="stable")[::-1])

    def tabulate(self, choose: Callable[[Floats, int, Bools], int]) -> Ints:
        """`choose(state, stage, mask)` for each node: a row a stage if `staged`, else one row."""
        nodes = list(
            zip(self.states.array, self.stages.array.tolist(), self.masks.array, strict=True)
        )
        rows = range(self.objective.horizon or 1) if self.staged else [0]
        table = [[choose(state, row + stage, mask) for state, stage, mask in nodes] for row in rows]
        return np.array(table, np.int64)

    def renumbered(self, policy: Ints, other: "Counts") -> Ints:
        """A `policy` over the nodes of `other`, over these; the first allowed where it has none."""
        nodes = np.array([other._nodes.get(key, -1) for key in self._nodes], np.int64)
        table = np.tile(self.masks.array.argmax(axis=1), (len(policy), 1))
        table[:, nodes >= 0] = policy[:, nodes[nodes >= 0]]
        return table

    def restore(self, state: State) -> None:
        super().restore(state)
        count, horizon = len(self.pairs), self.objective.horizon
        last_stage = (horizon or 1) - 1 if self.by_stage else 0
        saved_array("stages", self.stages.array, np.int64, (count,), (0, last_stage))
        self.task.observations.require_inside(self.states.array)
        keys: Any = map(np.ndarray.tobytes, self.states.array)
        if self.by_stage:
            keys = zip(keys, self.stages.array.tolist(), strict=True)
        self._nodes = {key: node for node, key in enumerate(keys)}
        self._mask_arrays, self.edits = [None] * count, self.edits + 1
        may_split = self._splits and self.objective.refuted
        if not (
            len(self._nodes) == len(self.masks) == len(self) == count
            and self.masks.array.any(axis=1).all()
            and (self.by_stage != self.objective.stationary or (self.by_stage and may_split))
            and (horizon or not self.by_stage)
        ):
            raise BadValueError("The saved counts disagree with each other.")


def _find(nodes: dict[Any, int], by_stage: bool, state: Floats, stage: int) -> int:
    return nodes.get((state.tobytes(), stage) if by_stage else state.tobytes(), -1)
