"""The steps of a continuous system, in order, and samples of them at any stride."""

from typing import Any, NamedTuple

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.rows import Rows
from rekwire.core.saveable import Saveable, State, saved_array
from rekwire.core.transition import Transition
from rekwire.models.continuous import settings
from rekwire.models.continuous.encoding import ActionCoding, no_past

MAX_ROWS = 200_000
MAX_MAGNITUDE = 1e100  # its square must still be a float
LOGGED = -1  # the stage of a step from a log
_STAGE, _ENDED, _REWARD, _STATE = range(4)


class Strides(NamedTuple):
    """Runs of consecutive steps, each as one. A run is as long as the stride, unless it `ended`."""

    rows: Ints  # the first of each
    before: Floats
    actions: Floats  # the mean of their features
    rewards: Floats  # their sum
    after: Floats
    ended: Bools
    whole: Bools  # as long as the stride
    oversampling: float  # of those that ended


class Trajectories(Saveable):
    """A row is the stage, the ending flag, the reward, the observation, the action and the next
    observation. The flag is -1 where a log breaks off. Past `MAX_ROWS` the oldest quarter goes.
    """

    def __init__(self, columns: int, coding: ActionCoding) -> None:
        self.columns, self.coding = columns, coding
        self._rows = Rows((_STATE + 2 * columns + coding.actions.columns.size,))
        self._features = Rows((coding.size,))
        self._depths, self._ended = Rows((), "int64"), Rows((), "bool")
        self._barred = Rows((coding.actions.count,), "bool")
        self.total = 0  # with those that went
        self.outdated = 0  # the rows from before the plant was last found to have changed

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def stages(self) -> Floats:
        return self._rows.array[:, _STAGE]

    @property
    def ended(self) -> Bools:
        return self._ended.array

    @property
    def rewards(self) -> Floats:
        return self._rows.array[:, _REWARD]

    @property
    def before(self) -> Floats:
        return self._rows.array[:, _STATE : _STATE + self.columns]

    @property
    def after(self) -> Floats:
        return self._rows.array[:, -self.columns :]

    @property
    def vectors(self) -> Floats:
        """The actions."""
        return self._rows.array[:, _STATE + self.columns : -self.columns]

    @property
    def actions(self) -> Floats:
        """Their features."""
        return self._features.array

    @property
    def depths(self) -> Ints:
        """How many steps lead up to each without a break."""
        return self._depths.array

    @property
    def barred(self) -> Bools:
        """The labels that each step's mask did not allow."""
        return self._barred.array

    def append(self, step: Transition, stage: int, ended: bool) -> None:
        """Add a step. Raise before changing anything."""
        is_cut = stage == LOGGED and step.last  # a log has no stages to show a break
        row = np.concatenate(
            [
                [stage, ended or -is_cut, step.reward],
                step.state,
                step.action_vector,
                step.next_state,
            ]
        )
        if (size := np.abs(row).max()) > MAX_MAGNITUDE:
            raise BadValueError(
                f"An observation or reward of size {size:g} is past the limit of "
                f"{MAX_MAGNITUDE:g}. End an episode when the system runs away."
            )
        follows = len(self) and _follow(self._rows.array[-1:], row[None], self.columns)[0]
        self._depths.append(self.depths[-1] + 1 if follows else 0)
        self._features.append(self.coding.features(step.action_vector[None])[0])
        self._ended.append(ended)
        self._barred.append(~step.mask)
        self._rows.append(row)
        self.total += 1
        if len(self) > MAX_ROWS:
            self._take(self._rows.array[MAX_ROWS // 4 :], self.barred[MAX_ROWS // 4 :])
            self.outdated = max(self.outdated - MAX_ROWS // 4, 0)

    def past(self, rows: Ints, steps: int, depths: Ints | None = None) -> Floats:
        """That of each of `rows`, so many `steps` long. `encoding.no_past` has the layout."""
        back = np.arange(1, steps + 1)
        depths = (self.depths[rows] if depths is None else depths)[..., None]
        earlier, is_seen = rows[..., None] - np.minimum(back, depths), (back <= depths)[..., None]
        parts = self.before[earlier] * (depths[..., None] > 0), self.actions[earlier] * is_seen
        return np.concatenate([*parts, is_seen], axis=-1)

    def live_past(self, stage: int, steps: int) -> Floats:
        """That of the step at `stage` of the episode under way."""
        if not (len(self) and stage and self.stages[-1] == stage - 1):
            return no_past(steps, self.columns, self.coding.size)
        return self.past(np.array(len(self)), steps, np.array(self.depths[-1] + 1))

    def strides(self, stride: int, rng: np.random.Generator) -> Strides:
        """A sample that favours recent steps, and has enough endings to learn from."""
        count, depths = len(self), self.depths
        rows, lengths = np.arange(count), np.ones(count, np.int64)
        for ahead in range(1, stride):
            lengths[:-ahead] += depths[ahead:] >= ahead
        ended = self.ended[rows + lengths - 1]
        weights = ((lengths == stride) | ended) * (1 + settings.RECENCY * (rows / count) ** 4)
        if self.outdated and (lately := weights[self.outdated :].sum() / weights.sum()):
            weights[self.outdated :] *= max(1, settings.CURRENT_SHARE / lately)
        share = weights @ ended / weights.sum()
        oversampling = max(1.0, settings.ENDING_SHARE / share) if share else 1.0
        totals = np.cumsum(weights * np.where(ended, oversampling, 1))
        marks = (np.arange(settings.SAMPLE) + rng.random()) / settings.SAMPLE * totals[-1]
        rows = rng.permutation(totals.searchsorted(marks, "right").clip(max=count - 1))
        return self.runs(rows, lengths[rows], stride)._replace(oversampling=oversampling)

    def runs(self, rows: Ints, lengths: Ints, stride: int) -> Strides:
        """The runs of these `lengths` from `rows`."""
        offsets = np.arange(stride)[:, None]
        inside, steps = offsets < lengths, rows + np.minimum(offsets, lengths - 1)
        actions = (self.actions[steps] * inside[..., None]).sum(axis=0) / lengths[:, None]
        rewards, last = (self.rewards[steps] * inside).sum(axis=0), steps[-1]
        ends = self.after[last], self.ended[last], lengths == stride
        return Strides(rows, self.before[rows], actions, rewards, *ends, 1.0)

    def _take(self, rows: Floats, barred: Bools) -> None:
        follows = np.append(False, _follow(rows[:-1], rows[1:], self.columns))[: len(rows)]
        places = np.arange(len(rows))
        self._rows.restore({"rows": rows})
        self._ended.restore({"rows": rows[:, _ENDED] > 0})
        self._barred.restore({"rows": barred})
        self._depths.restore({"rows": places - np.maximum.accumulate(places * ~follows)})
        self._features.restore({"rows": self.coding.features(self.vectors)})

    def state(self) -> dict[str, Any]:
        masks = {"barred": self.barred} if self.barred.any() else {}
        return {"rows": self._rows.array, "outdated": self.outdated} | masks

    def restore(self, state: State) -> None:
        limits, shape = (-MAX_MAGNITUDE, MAX_MAGNITUDE), (None, *self._rows.shape)
        rows = saved_array("rows", state["rows"], float, shape, limits)
        saved_array("stages", rows[:, _STAGE], float, (None,), (LOGGED, 2**53))
        none = np.zeros((len(rows), *self._barred.shape), bool)
        self._take(rows, saved_array("barred", state.get("barred", none), bool, none.shape))
        self.total = len(rows)
        self.outdated = checks.whole("outdated", state.get("outdated", 0), 0, len(rows))


def _follow(earlier: Floats, later: Floats, columns: int) -> Bools:
    """Whether each of the `later` rows goes on from where the `earlier` one arrived."""
    arrives = (earlier[:, -columns:] == later[:, _STATE : _STATE + columns]).all(axis=1)
    stages = earlier[:, _STAGE]
    in_turn = later[:, _STAGE] == np.where(stages == LOGGED, LOGGED, stages + 1)
    follow: Bools = arrives & in_turn & (earlier[:, _ENDED] == 0)
    return follow
