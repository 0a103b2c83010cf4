"""A copy of the logged controller, and the region around its action that the actor must keep to."""

from typing import Any, NamedTuple, Self

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.models.continuous import settings as model_settings
from rekwire.models.continuous.encoding import ActionCoding
from rekwire.models.continuous.forecaster import Basis
from rekwire.models.continuous.steps import Trajectories
from rekwire.planning.rollouts.advice.regression import CensoredFit, choices
from rekwire.stats.mlp import Array

_NEVER = 1e6  # a squared distance that no radius reaches


class Clone(NamedTuple):
    """Behaviour cloning: a regression of the action's features on the observation and its past.

    Steps before the episode count as zeros, as they do in a controller's own difference equation.
    So a PID controller is linear in these, integral and all.
    """

    centre: Floats  # of a row of the past
    present: Floats  # the weights of the observation
    earlier: Floats  # of the flat past; it is empty if that tells nothing
    frequencies: Floats
    phases: Floats
    waves: Floats  # their weights; it may be empty too
    offset: Floats
    low: Floats  # where the features stop
    high: Floats

    @classmethod
    def fit(cls, steps: Trajectories, rows: Ints, basis: Basis) -> tuple[Self, Floats]:
        """With it come its errors, each as if that row were left out."""
        columns, size = steps.columns, steps.columns + steps.coding.size + 1
        actions, past = steps.actions[rows], steps.past(rows, basis.lags)
        centre, gains = basis.centre[:size], basis.transform.diagonal()[:size]
        now, frequencies = steps.before[rows] - centre[:columns], basis.frequencies[:columns]
        blocks = now, _flat(np, past, centre), np.cos(now @ frequencies + basis.phases)
        sizes = [block.shape[1] for block in blocks]
        amplitudes = np.full(sizes[2], (2 / sizes[2]) ** 0.5)
        gains = np.hstack([gains[:columns], np.tile(gains, basis.lags), amplitudes, 1])
        x = np.hstack([*blocks, np.ones((len(rows), 1))]) * gains
        sets = choices(sizes, (0,), (0, 1), (0, 2), (0, 1, 2))
        fits = [CensoredFit.simplest(x, y, sets) for y in actions.T]
        weights = np.transpose([fit.weights * gains for fit in fits])
        present, earlier, waves, offset = np.split(weights, np.cumsum(sizes))
        ends = np.array([fit.ends for fit in fits]).T
        stops = (actions == ends[:, None]).sum(axis=1) >= model_settings.SATURATIONS
        low, high = np.where(stops, ends, [[-1], [1]])
        return cls(
            centre, present, earlier[: len(earlier) * earlier.any()], frequencies, basis.phases,
            waves[: len(waves) * waves.any()], offset[0], low, high,
        ), np.transpose([fit.errors for fit in fits])  # fmt: skip

    @property
    def lags(self) -> int:
        return len(self.earlier) // len(self.centre)

    def features(self, xp: Any, state: Array, past: Array) -> Array:
        """Those of its action. A label's flags are their chances."""
        now = state - self.centre[: len(self.present)]
        total = now @ self.present + self.offset
        if self.lags:
            total = total + _flat(xp, past[..., : self.lags, :], self.centre) @ self.earlier
        if len(self.waves):
            total = total + xp.cos(now @ self.frequencies + self.phases) @ self.waves
        return xp.minimum(xp.maximum(total, self.low), self.high)


def _flat(xp: Any, past: Array, centre: Floats) -> Array:
    rows = (past - centre) * past[..., -1:]
    return xp.reshape(rows, (*past.shape[:-2], past.shape[-2] * len(centre)))


class TrustRegion(NamedTuple):
    """The actor may differ from the clone by a `radius` in each feature, among the actions logged.

    Away from the observations logged it may not differ at all. Compare BCQ (Fujimoto, Meger and
    Precup 2019).
    """

    clone: Clone
    radius: Floats  # it may have leading axes
    tried: Floats  # the least and the most of each feature
    middle: Floats  # of the observations' range
    reach: Floats  # from there
    labels: Floats  # the features of each
    handicaps: Floats  # of each label: huge if it was never logged

    @classmethod
    def of(cls, clone: Clone, seen: Floats, vectors: Floats, coding: ActionCoding) -> Self:
        """That which keeps to the clone, given the observations and actions of the log."""
        low, high, labels = seen.min(axis=0), seen.max(axis=0), coding.labels.astype(float)
        reach = (0.5 + model_settings.STRAY) * (high - low) + 1e-6 * np.abs(high)
        handicaps = np.where(np.isin(np.arange(len(labels)), coding.label(vectors)), 0.0, _NEVER)
        tried = np.quantile(coding.features(vectors), [0, 1], axis=0)
        return cls(clone, 0 * tried[0], tried, (low + high) / 2, reach, labels, handicaps)

    def around(
        self, xp: Any, state: Array, past: Array, mask: Bools
    ) -> tuple[tuple[Array, Array], Array]:
        """The bounds on the free features, and the labels allowed."""
        clone, free = self.clone, len(self.clone.low) - self.labels.shape[1]
        usual = clone.features(xp, state, past)
        beyond = xp.max(abs(state - self.middle) - self.reach, axis=-1, keepdims=True)
        radius = xp.where(beyond > 0, 0.0, self.radius)
        low = xp.minimum(usual, xp.maximum(usual - radius, self.tried[0]))
        high = xp.maximum(usual, xp.minimum(usual + radius, self.tried[1]))
        allowed = mask
        if len(self.labels) > 1:
            gaps = usual[..., None, free:] - self.labels
            squares = xp.where(mask, xp.sum(gaps * gaps, axis=-1) + self.handicaps, np.inf)
            slack = xp.sum(radius[..., free:] ** 2, axis=-1, keepdims=True)
            allowed = squares <= xp.min(squares, axis=-1, keepdims=True) + slack
        return (low[..., :free], high[..., :free]), allowed
