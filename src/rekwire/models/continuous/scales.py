"""The scales that networks need, taken from the data so that units and offsets do not matter."""

from typing import NamedTuple, Self

import numpy as np

from rekwire.core.arrays import Bools, Floats
from rekwire.models.continuous import settings
from rekwire.models.continuous.steps import Strides

_FEW_VALUES = 8  # a column with no more is a switch, and has no fine scale
LEAST_ACTION_SPREAD = 0.05


class Scale(NamedTuple):
    """Of each column. Most values lie within a `unit` of the `centre`, and all near a `spread`."""

    centre: Floats
    unit: Floats
    spread: Floats

    @classmethod
    def of(cls, values: Floats, least: Floats | float, outlier: float = settings.OUTLIER) -> Self:
        """`least` is added to the spread. Far outliers, as of a runaway, have no say."""
        centre, is_smooth = np.sort(values, axis=0)[len(values) // 2], are_smooth(values)
        deviations = np.abs(values - centre)
        typical = np.quantile(deviations, 0.75, axis=0) / 1.15
        inside = deviations <= np.where(is_smooth & (typical > 0), outlier * typical, np.inf)
        spread = (values - centre).std(axis=0, where=inside) + least
        unit = np.where(is_smooth, typical.clip(settings.FINEST * spread, spread), spread)
        return cls(centre, unit, spread)

    def toward(self, other: Self, share: float) -> Self:
        """This scale, moved a `share` of the way to `other`, unless that is of another order."""
        ratio = other.spread / self.spread
        shares = np.where((ratio > 10) | (ratio < 0.1), 1.0, share)
        return type(self)(
            *(old + shares * (new - old) for old, new in zip(self, other, strict=True))
        )


def are_smooth(values: Floats) -> Bools:
    """Which columns take more than a few values."""
    smooth: Bools = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) >= _FEW_VALUES
    return smooth


def constant_spreads(values: Floats) -> Floats:
    """A spread for each column that has none; 0 for the others."""
    is_constant = np.ptp(values, axis=0) == 0
    spreads: Floats = is_constant * np.where(values[0], 1e-3 * np.abs(values[0]), 1.0)
    return spreads


def standardised(values: Floats) -> Floats:
    """Each column with a mean of 0 and, unless it is constant, a deviation of 1."""
    scaled: Floats = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)
    return scaled


def saturation(values: Floats) -> Floats:
    """The lowest and the highest of each column, if it keeps coming back to exactly that.

    A tank or a stock does when it is full or empty. Elsewhere there is no limit.
    """
    ends = np.array([values.min(axis=0), values.max(axis=0)])
    is_there = values == ends[:, None]
    returns = (is_there[:, 1:] & ~is_there[:, :-1]).sum(axis=1)
    return np.where(returns >= settings.SATURATIONS, ends, [[-np.inf], [np.inf]])


class Scales(NamedTuple):
    """Those of a sample of strides, in the user's units."""

    observations: Scale
    moves: Scale
    actions: Scale
    rewards: Scale  # of strides that go on
    endings: Scale  # the rewards of the others

    @classmethod
    def of(cls, sample: Strides, integers: Bools, free: int) -> Self:
        """`integers` marks the observation's columns, and the first `free` features are smooth."""
        seen = np.vstack([sample.before, sample.after])
        observations = Scale.of(seen, constant_spreads(seen))
        centre = np.where(integers, observations.centre.round(), observations.centre)
        whole = sample.whole if sample.whole.any() else ~sample.whole
        moves = Scale.of((sample.after - sample.before)[whole], 1e-4 * observations.spread)
        actions = Scale.of(sample.actions, LEAST_ACTION_SPREAD)
        is_label = np.arange(len(actions.unit)) >= free
        actions = actions._replace(
            centre=np.where(is_label, sample.actions.mean(axis=0), actions.centre),
            unit=np.where(is_label, actions.spread, actions.unit),
        )
        least = 1e-4 * np.abs(sample.rewards).mean() or 1e-30
        rewards, endings = (
            Scale.of(sample.rewards[chosen | ~chosen.any(), None], least, settings.REWARD_OUTLIER)
            for chosen in (~sample.ended, sample.ended)
        )
        return cls(observations._replace(centre=centre), moves, actions, rewards, endings)

    def toward(self, other: Self, share: float, integers: Bools) -> Self:
        """Moved a `share` of the way to `other`, so that the networks can follow."""
        moved = type(self)(*(a.toward(b, share) for a, b in zip(self, other, strict=True)))
        observations = moved.observations
        centre = np.where(integers, observations.centre.round(), observations.centre)
        return moved._replace(
            observations=observations._replace(centre=centre), endings=other.endings
        )
