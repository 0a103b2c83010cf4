"""Observations, with the steps before them, and actions as the numbers that networks take."""

from typing import Any, NamedTuple

import numpy as np

from rekwire.core.arrays import Floats, Ints
from rekwire.core.spaces import Actions
from rekwire.stats.mlp import Array, compress

_FAR = 1e4  # units; 32-bit arithmetic stays finite inside
_MOST_LEVELS = 32  # of a column that gets one feature for each


class ActionCoding:
    """An action's *features*: its free columns scaled to [-1, 1], then those of its label."""

    def __init__(self, actions: Actions) -> None:
        self.actions, columns = actions, actions.columns
        self.free = np.flatnonzero(actions.free)
        self._low = np.where(actions.free, columns.low, actions.vectors.min(axis=0))
        self._high = np.where(actions.free, columns.high, actions.vectors.max(axis=0))
        self._labelled = np.flatnonzero(~actions.free).tolist()
        self.labels: Array = self.features(actions.vectors)[:, len(self.free) :].astype(np.float32)
        self.size = len(self.free) + self.labels.shape[1]
        # An actor gives a number for each free column, and a score for each label.
        self.outputs = len(self.free) + actions.count

    def features(self, vectors: Floats) -> Floats:
        """The features of rows of action vectors."""
        span = self._high - self._low
        scaled = (2 * vectors - self._low - self._high) / np.where(span > 0, span, 1)
        parts = [scaled[:, self.free]]
        for k in self._labelled:
            is_label = self.actions.columns.discrete[k] and span[k] < _MOST_LEVELS
            levels = np.arange(self._low[k], self._high[k] + 1) if is_label else None
            parts.append(scaled[:, [k]] if levels is None else vectors[:, [k]] == levels)
        return np.hstack(parts)

    def vector(self, scaled: Floats, label: int) -> Floats:
        """The action with these free columns, each from -1 to 1, and this label."""
        vector: Floats = self.actions.vectors[label].copy()
        low, high = self._low[self.free], self._high[self.free]
        vector[self.free] = low + (scaled + 1) / 2 * (high - low)
        return vector


class Coordinates(NamedTuple):
    """A *state* is an observation in these units, then `memory` pairs of an earlier one and the
    features of the mean action since, `stride` steps apart. One simulated step is one stride.
    """

    centre: Floats
    unit: Floats
    stride: int
    memory: int

    def scaled(self, observations: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip((observations - self.centre) / self.unit, -_FAR, _FAR)

    def states(self, observations: Floats, actions: Floats, rows: Ints, depths: Ints) -> Floats:
        """The states at `rows` of some consecutive steps, of which `depths` came before each.

        Before an episode began, it is taken to have rested, with features of 0.
        """
        parts = [self.scaled(observations[rows])]
        for lag in range(0, self.memory * self.stride, self.stride):
            back = np.arange(lag + 1, lag + self.stride + 1)[:, None]
            taken = actions[rows - np.minimum(back, depths)] * (back <= depths)[..., None]
            earlier = observations[rows - np.minimum(back[-1], depths)]
            parts += [self.scaled(earlier), taken.mean(axis=0)]
        return np.hstack(parts)

    def latest(self, observations: list[Floats], actions: list[Floats], features: int) -> Floats:
        """The state at the last of `observations`; `actions` has the features of those between."""
        if not self.memory:
            return self.scaled(observations[-1])
        rows, taken = np.array([len(actions)]), np.array([*actions, np.zeros(features)])
        state: Floats = self.states(np.array(observations), taken, rows, rows)[0]
        return state

    def conversion(self, other: "Coordinates", features: int) -> Floats:
        """The gain and the offset that turn a state into one of `other`, with the same memory."""
        own = np.array([self.unit, self.centre - other.centre]) / other.unit
        kept = np.array([np.ones(features), np.zeros(features)])
        return np.hstack([own, *[own, kept] * self.memory]).clip(-_FAR, _FAR)


def in_state(xp: Any, values: Array, features: int, size: int) -> Array:
    """A value for each column of an observation, spread over a state; its actions get zeros."""
    blank = xp.zeros((*values.shape[:-1], features), values.dtype)
    memory = size // (values.shape[-1] + features)
    return xp.concatenate([values, *[values, blank] * memory], axis=-1)


def state_inputs(xp: Any, states: Array, columns: int, features: int) -> tuple[Array, Array]:
    """What networks read of states: the present, and the past as differences from it."""
    present, past = states[..., :columns], states[..., columns:]
    memory = past.shape[-1] // (columns + features)
    blank = xp.zeros((*states.shape[:-1], features), states.dtype)
    past = past - xp.tile(xp.concatenate([present, blank], axis=-1), memory)
    gains = np.tile(np.repeat(np.float32([2, 1]), [columns, features]), memory)  # type: ignore[arg-type]
    return compress(xp, present), compress(xp, past * gains)
