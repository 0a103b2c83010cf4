"""Changes an action as little as it takes for the forecasts to stay within the limits.

It is a predictive safety filter (Wabersich and Zeilinger 2021). An action is safe if some backup
action, held after it, keeps the forecasts inside. They are linearised about the present.
"""

import functools
from typing import Any, NamedTuple, Self

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.encoding import ActionCoding
from rekwire.models.continuous.forecaster import Forecaster
from rekwire.planning.rollouts import settings
from rekwire.stats.mlp import Array

_HUGE = 1e30


class SafetyFilter(NamedTuple):
    forecaster: Forecaster
    coding: ActionCoding
    sides: Floats  # picks each limited column, with the sign that makes its limit an upper one
    ceilings: Floats
    steps: int
    # The features of a backup are those of the wish times `kept`, plus `given`.
    kept: Floats
    given: Floats
    labels: Ints  # -1 where it is the wish's

    @classmethod
    def of(cls, model: Dynamics, radius: float = 0.0) -> Self:
        """The backups are the wish, the mean action, and the wish with another label or with one
        column at an end of what was tried. The ends reach a `radius` further.
        """
        forecaster, limits, coding = model.forecaster, model.limits, model.coding
        assert forecaster is not None
        assert limits is not None
        columns, free = np.eye(model.steps.columns), len(coding.free)
        ceilings = np.append(-limits.low, limits.high)
        is_limit, is_free = np.isfinite(ceilings), np.arange(coding.size) < free
        low, mean, high = forecaster.tried
        common = (-coding.labels @ mean[free:]).argsort(kind="stable")[: settings.BACKUP_LABELS]
        common, each = common[: len(common) * (len(common) > 1)], np.eye(free, coding.size)
        changed = np.vstack([0 * mean, is_free, each, each, np.tile(~is_free, (len(common), 1))])
        values = [mean, mean, *[low - radius] * free, *[high + radius] * free]
        values += [np.append(np.zeros(free), coding.labels[label]) for label in common]
        return cls(
            forecaster, coding, np.hstack([-columns, columns])[:, is_limit], ceilings[is_limit],
            min(settings.RECOVERY_STRIDES * model.pace, settings.RECOVERY),
            1 - changed, changed * np.clip(values, -1, 1), np.append([-1] * (2 + 2 * free), common),
        )  # fmt: skip

    def __call__(
        self, state: Array, past: Array, mask: Bools, wish: Array, fallback: Floats | None = None,
        xp: Any = np,
    ) -> tuple[Array, Array]:  # fmt: skip
        """The action's vector, and whether it is safe. A `fallback`'s is one more backup."""
        coding, features = self.coding, self.coding.features(wish, xp)
        labels = xp.where(self.labels < 0, coding.label(wish, xp), self.labels)
        backups = features * self.kept + self.given
        if fallback is not None:
            backups = np.vstack([coding.features(fallback), backups])
            labels = np.append(coding.label(fallback), labels)
        with np.errstate(all="ignore"):
            actions, shares, costs = self.options(xp, state, past, features, backups)
        costs = xp.where(xp.take(mask, labels, axis=0) & (costs < np.inf), costs, np.inf)
        best = xp.argmin(costs, axis=0)
        nearest = xp.take(actions, best, axis=0)[: len(coding.free)]
        vector = coding.vector(nearest, xp.take(labels, best, axis=0), xp)
        return xp.where(xp.take(shares, best, axis=0) < 1, vector, wish), xp.min(costs) < _HUGE

    def options(
        self, xp: Any, state: Array, past: Array, wish: Array, backups: Array
    ) -> tuple[Array, Array, Array]:
        """For each backup: the features nearest the `wish` that it allows, how far along the line
        to the wish those lie, and their cost, which is huge if the backup is not safe itself.
        """
        wished, held = self._excess(xp, state, past, wish, backups)
        # Where a backup itself goes past a limit, the action must take it no further.
        room, rise = xp.maximum(-held, 0.0), wished - held
        shares = xp.min(xp.where(rise > room, room / xp.maximum(rise, 1e-300), 1.0), axis=(0, 2))
        gaps, free = wish - backups, len(self.coding.free)
        is_same_label = xp.sum(abs(gaps[:, free:]), axis=1) == 0
        shares = xp.where(is_same_label | (shares >= 1), shares, 0.0)
        past_limits = xp.sum(xp.maximum(held, 0.0), axis=(0, 2))
        distances = (1 - shares) ** 2 * xp.sum(gaps**2, axis=1)
        costs = xp.where(past_limits > 0, _HUGE * (1 + past_limits), distances)
        return backups + shares[:, None] * gaps, shares, costs

    def _excess(
        self, xp: Any, state: Array, past: Array, wish: Array, backups: Array
    ) -> tuple[Array, Array]:
        """How far past each limit it may go, in noises, by step, backup and limit.

        The first is for the wish and then each backup, and the second for each backup throughout.
        """
        forecaster, count, columns = self.forecaster, backups.shape[0], len(self.sides)
        actions, ones = xp.concatenate([wish[None, :], backups], axis=0), np.ones((count + 1, 1))
        windows = forecaster.basis.window(xp, ones * state, actions, ones[..., None] * past)
        means, deviations = forecaster.forecast(xp, windows)[:2]
        slopes = forecaster.slopes(xp, windows[0, :])
        # The next window is this one shifted, with the forecast and the backup in front.
        shift, embed, is_action = _layout(windows.shape[1], columns, self.coding.size)
        advance, fronts = shift + slopes @ embed, windows[1:, :] * is_action
        # `readouts[k]` takes a window to the limited columns, k steps later.
        ahead = [embed.T @ self.sides]
        for _ in range(self.steps - 1):
            ahead.append(advance @ ahead[-1])
        readouts = xp.stack(ahead)
        totals = xp.cumsum(readouts, axis=0) - readouts
        offsets = (means - windows @ slopes)[1:, :] @ embed + fronts
        paths = (windows @ shift + means @ embed) @ readouts
        held = fronts @ readouts + offsets @ totals - self.ceilings
        # Feedback counters noise after a few steps. The error of the fit is much the same in all.
        responses, doubts = readouts[:, :columns, :] ** 2, deviations**2 - forecaster.noise**2
        shocks = forecaster.noise[None, :] ** 2 @ responses[: settings.UNCOUNTERED, :, :]
        counted = np.minimum(np.arange(self.steps), settings.UNCOUNTERED - 1)
        firsts = xp.take(xp.cumsum(shocks, axis=0), counted, axis=0) + doubts @ responses
        later = doubts[1:, :] @ totals[:, :columns, :] ** 2
        width, unit = settings.SHIELD_BANDS * forecaster.width, forecaster.noise @ abs(self.sides)
        wished, alone = (
            (paths[:, lanes, :] + held + width * xp.sqrt(firsts[:, lanes, :] + later)) / unit
            for lanes in (slice(0, 1), slice(1, None))
        )
        return wished, alone


@functools.cache
def _layout(size: int, columns: int, features: int) -> tuple[Floats, Floats, Bools]:
    """For windows of that `size`: the shift by a step, where the observation goes, and the rest of
    the present.
    """
    places, row = np.arange(size), columns + features + 1
    return np.eye(size, k=row), np.eye(columns, size), (columns <= places) & (places < row)
