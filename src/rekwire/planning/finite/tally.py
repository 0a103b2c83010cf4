"""Everything that has happened in a problem with integer observations, as counts."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.errors import BadValueError, BrokenAssumptionError
from rekwire.core.objective import Objective
from rekwire.core.rows import Rows
from rekwire.core.saveable import Saveable, State, saved_array
from rekwire.core.task import Task
from rekwire.core.transition import Transition
from rekwire.planning.finite.outcomes import COUNT, END, MEAN, SIZE, START, VISITS, add_outcome


class Tally(Saveable):
    """The outcomes of each action in each state, in memory that follows the states seen.

    A *node* is a state's index, in order of discovery. With `stationary=False` a state has one
    node for each stage. outcomes.py describes `pairs`, `targets` and `stats`.
    """

    _state = (
        "states", "stages", "masks", "starts", "quiet_starts", "found_at", "reward_ends",
        "masks_vary", "clock",
    )  # fmt: skip

    def __init__(self, env: Task, objective: Objective) -> None:
        if not env.observations.countable:
            raise BadValueError(
                f"A tabular model needs integer observations, but the space is "
                f"{env.observation_space}. Use auto_agent, which picks a model to fit."
            )
        self.task, self.objective = env, objective
        actions = env.actions.count
        self.states = Rows((env.observations.size,))
        self.stages = Rows((), "int64")  # all 0 unless the stages are kept apart
        self.masks = Rows((actions,), "bool")
        self.starts = Rows((), "int64")  # how many episodes began in each node
        self.quiet_starts = 0  # episodes since one began in a new place
        self.found_at = Rows((actions,), "int64")  # a pair's visits at its latest new outcome
        self.pairs = Rows((actions, 3), "int64")
        self.targets, self.stats = Rows((), "int64"), Rows((3,))
        self.reward_ends = np.array([math.inf, -math.inf])  # the lowest and highest seen
        self.clock = 0  # episodes terminated at the horizon; -1 once that is no rule
        self.masks_vary = False  # some state has shown two masks, so it is not Markov
        self.steps = self.tried = self.outcomes = 0  # in all: steps, distinct pairs, outcomes
        self.latest_visits = 0  # of the pair in the latest step
        self._mask_changes = 0
        self._entered: tuple[Any, Any, int] = None, None, 0
        self._nodes: dict[Any, int] = {}

    def __len__(self) -> int:
        return len(self.states)

    @property
    def staged(self) -> bool:
        """Whether a node's value depends on the stage, so that tables need a row for each."""
        return self.objective.horizon is not None and self.objective.stationary

    @property
    def version(self) -> tuple[int, int, int]:
        """Changes whenever anything that a plan or a bound rests on does."""
        return self.steps, len(self), self._mask_changes

    def find(self, state: Floats, stage: int) -> int:
        """The node of `state`, or -1 if it was never seen."""
        return self._nodes.get(self._key(state, stage), -1)

    def enter(self, state: Floats, stage: int, mask: Bools) -> int:
        """The node of `state`, made if need be; `mask` becomes its mask."""
        key = self._key(state, stage)
        if key == self._entered[0] and mask is self._entered[1]:  # a step asks three times
            return self._entered[2]
        node = self._nodes.get(key)
        if node is None:
            floats = (len(self) + 1) * (4 * len(mask) + len(state))
            checks.fits_memory("The table of visited states", floats, "Use a factored model.")
            node = self._nodes[key] = self.states.append(state)
            self.stages.append(0 if self.objective.stationary else stage)
            self.masks.append(mask)
            for table in (self.starts, self.found_at, self.pairs):
                table.append(0)
        elif self.masks.buffer[node].tobytes() != mask.tobytes():
            # A logged step comes without a mask, so "everything" may give way to the real one.
            self.masks_vary |= not self.masks.buffer[node].all()
            self.masks.buffer[node] = mask
            self._mask_changes += 1
        self._entered = key, mask, node
        return node

    def visits(self, state: Floats, stage: int) -> Ints:
        """How often each action was tried in `state`."""
        node = self.find(state, stage)
        if node < 0:
            return np.zeros(self.task.actions.count, np.int64)
        return self.pairs.buffer[node, :, VISITS]

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        """Count a start."""
        node = self.enter(state, 0, mask)
        self.quiet_starts = self.quiet_starts + 1 if self.starts.buffer[node] else 0
        self.starts.buffer[node] += 1

    def record(self, step: Transition) -> int:
        """Count a step, and give its node."""
        objective, action, reward = self.objective, step.action, step.reward
        ended = (step.terminated and not self._is_clock(step)) or (
            not objective.stationary and step.stage + 1 == objective.horizon
        )
        if objective.deterministic:
            self._require_repeat(step, ended)
        node = self.enter(step.state, step.stage, step.mask)
        if step.last:
            self._watch_clock(step)
        if ended:
            target = END - zlib.crc32(step.next_state.tobytes())
        else:
            target = self.enter(step.next_state, step.stage + 1, step.next_mask)
        pairs, targets, stats = self.pairs.buffer, self.targets, self.stats
        room = 2 * int(pairs[node, action, SIZE]) + 1
        if targets.count + room > len(targets.buffer):
            targets.reserve(room)
            stats.reserve(room)
        used, is_new = add_outcome(
            pairs, targets.buffer, stats.buffer, targets.count, node, action, target, reward
        )
        targets.count = stats.count = used
        self.steps += 1
        self.latest_visits = visits = int(pairs[node, action, VISITS])
        if is_new:
            self.found_at.buffer[node, action] = visits
            self.outcomes += 1
            self.tried += visits == 1
        ends = self.reward_ends
        if not ends[0] <= reward <= ends[1]:
            ends[:] = min(ends[0], reward), max(ends[1], reward)
        return node

    def arrays(self) -> tuple[Ints, Ints, Floats]:
        """(pairs, targets, stats), for kernels."""
        return self.pairs.array, self.targets.array, self.stats.array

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

    def rewards_seen(self) -> tuple[float, float]:
        """The lowest and highest reward so far; zeros before any."""
        low, high = self.reward_ends.tolist()
        return (low, high) if low <= high else (0.0, 0.0)

    def rows_in_use(self) -> Ints:
        """The rows of `targets` and `stats` that hold outcomes, pair after pair."""
        starts, sizes = (self.pairs.array[..., column].ravel() for column in (START, SIZE))
        rows: Ints = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
        return rows

    def _key(self, state: Floats, stage: int) -> Any:
        return state.tobytes() if self.objective.stationary else (state.tobytes(), stage)

    def _watch_clock(self, step: Transition) -> None:
        at_horizon = step.stage + 1 == self.objective.horizon
        if at_horizon and step.terminated:
            self.clock += self.clock >= 0
        elif at_horizon or (step.terminated and self.find(step.next_state, 0) >= 0):
            self.clock = -1

    def _is_clock(self, step: Transition) -> bool:
        """Whether an ending is only the time limit, which many environments flag as terminated.

        It is if every episode that lasted so long has "ended" there, in a state from which play
        otherwise goes on, and this action is not known to end episodes.
        """
        if self.clock < 2 or not self.staged or step.stage + 1 != self.objective.horizon:
            return False
        if step.stage == 0 or self.find(step.next_state, 0) < 0:
            return False
        node = self.find(step.state, 0)
        start, size = self.pairs.buffer[node, step.action, :VISITS] if node >= 0 else (0, 0)
        return size == 0 or bool((self.targets.buffer[start : start + size] > END).any())

    def _require_repeat(self, step: Transition, ended: bool) -> None:
        node = self.find(step.state, step.stage)
        if node < 0 or not self.pairs.buffer[node, step.action, VISITS]:
            return
        row = self.pairs.buffer[node, step.action, START]
        target = self.targets.buffer[row]
        same_place = (
            target <= END if ended else END < target == self.find(step.next_state, step.stage + 1)
        )
        same_reward = math.isclose(step.reward, self.stats.buffer[row, MEAN], rel_tol=1e-9)
        # Once the declaration has been refuted, learning goes on without it.
        if not (same_place and same_reward) and not self.objective.refuted:
            raise BrokenAssumptionError(
                f"Action {self.task.actions.value(step.action)!r} in state "
                f"{self.task.observations.value(step.state)!r} has had two different results, "
                "which contradicts deterministic=True."
            )

    def state(self) -> dict[str, Any]:
        rows = self.rows_in_use()
        return super().state() | {
            "sizes": self.pairs.array[..., SIZE],
            "targets": self.targets.array[rows],
            "stats": self.stats.array[rows],
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        count, actions = len(self), self.task.actions.count
        targets = saved_array("targets", state["targets"], np.int64, (None,), (-(2**33), count - 1))
        stats = saved_array("stats", state["stats"], float, (len(targets), 3))
        sizes = saved_array("sizes", state["sizes"], np.int64, (count, actions), (0, len(targets)))
        last_stage = 0 if self.objective.stationary else (self.objective.horizon or 1) - 1
        saved_array("stages", self.stages.array, np.int64, (count,), (0, last_stage))
        saved_array("starts", self.starts.array, np.int64, (count,), (0, 2**53))
        saved_array("counts", stats[:, COUNT], float, (None,), (1, 2**53))
        self.task.observations.require_inside(self.states.array)
        checks.whole("quiet_starts", self.quiet_starts, 0)
        rows = zip(self.states.array, self.stages.array.tolist(), strict=True)
        self._nodes = {self._key(*row): node for node, row in enumerate(rows)}
        if not (
            len(self._nodes) == len(self.masks) == len(self.found_at) == count
            and sizes.sum() == len(targets)
            and np.isfinite(stats).all()
            and self.masks.array.any(axis=1).all()
        ):
            raise BadValueError("The saved counts disagree with each other.")
        sizes = sizes.ravel()
        room = np.where(sizes > 0, 2 ** np.ceil(np.log2(sizes.clip(1))), 0).astype(np.int64)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        if ((np.diff(targets[np.lexsort((targets, owners))]) == 0) & (np.diff(owners) == 0)).any():
            raise BadValueError("The saved counts list an outcome twice.")
        visits = np.bincount(owners, stats[:, COUNT], len(sizes))
        pairs = np.column_stack([room.cumsum() - room, sizes, visits.astype(np.int64)])
        self.pairs.restore({"rows": pairs.reshape(count, actions, 3)})
        for table, values in ((self.targets, targets), (self.stats, stats)):
            table.reserve(used := int(room.sum()))
            table.count = used
            table.buffer[self.rows_in_use()] = values
        self.steps, self.outcomes = int(visits.sum()), len(targets)
        self.tried = int(np.count_nonzero(sizes))
