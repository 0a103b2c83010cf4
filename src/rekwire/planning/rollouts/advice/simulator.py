"""Episodes in regressions that are fitted to halves of a log.

The actor was optimised in the ensemble, and has made the most of its errors. These have others.
"""

from collections.abc import Callable

import numpy as np

from rekwire.core.arrays import Floats, Ints
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.encoding import remembered
from rekwire.models.continuous.forecaster import Basis, Posterior
from rekwire.models.continuous.scales import saturation
from rekwire.models.continuous.settings import MARGIN
from rekwire.planning.rollouts.advice import settings
from rekwire.planning.rollouts.advice.episodes import Halves
from rekwire.planning.rollouts.advice.regression import CensoredFit, choices, deviation

Policies = Callable[[Floats, Floats, int], Floats]  # from states, pasts and the stage to vectors


class Simulator:
    """Has a *member* for each half, fitted to those of the `rows` that it has, and then moved by
    `doubt` times a draw from its posterior.
    """

    def __init__(
        self, model: Dynamics, basis: Basis, rows: Ints, halves: Halves, doubt: float,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        assert model.fit is not None
        self.model, self.basis, self.halves, self._rng = model, basis, halves, rng
        steps, parts = model.steps, halves.fitted[:, rows]
        before, actions, after = steps.before[rows], steps.actions[rows], steps.after[rows]
        seen, stops = np.vstack([before, after]), saturation(after)
        self._low = np.maximum(stops[0], seen.min(axis=0) - MARGIN * np.ptp(seen, axis=0))
        self._high = np.minimum(stops[1], seen.max(axis=0) + MARGIN * np.ptp(seen, axis=0))
        self._integers = (seen == seen.round()).all(axis=0)
        self._replayed = halves.scheduled() | (model.fit.ensemble.units.exogenous > 0)
        self._has_past = bool(np.median(steps.depths[rows]))  # a shuffled log has none

        x = self._regressors(before, actions, steps.past(rows, basis.lags))
        moves, motions, self._shocks = (after - before) / basis.move_spread, [], []
        for part in parts:
            fit = Posterior.of(x[part], moves[part], 0)
            motions.append(fit.weights + doubt * deviation(fit, rng))
            self._shocks.append(moves[part] - x[part] @ fit.weights)
        self._motion = np.array(motions)[:, None]

        blocks = self._outcome_blocks(x, before, actions, after)
        x, sizes = np.hstack(blocks), [block.shape[1] for block in blocks[:-1]]
        sets = choices(sizes, (), (0,), (0, 1), (0, 2), (0, 1, 3), (0, 1, 4), (0, 1, 3, 4))
        rewards, ended, weights, ends = steps.rewards[rows], steps.ended[rows], [], []
        # The reward of a step that goes on, that of one that ends, and the chance of that.
        for y, wanted in (rewards, ~ended), (rewards, ended), (ended.astype(float), ended | True):
            chosen = wanted if wanted.any() else np.arange(len(y)) == 0
            whole = CensoredFit.simplest(x[chosen], y[chosen], sets)
            own = (chosen & part if (chosen & part).any() else chosen for part in parts)
            fits = (CensoredFit.of(x[part], y[part], whole.used) for part in own)
            weights.append([fit.drawn(doubt * (y is rewards), rng) for fit in fits])
            ends.append(whole.ends)
        self._outcome, self._ends = np.transpose(weights, (1, 2, 0))[:, None], np.transpose(ends)

    def play(self, policies: Policies, count: int) -> tuple[Floats, Floats]:
        """Rewards by stage, member, policy and start, for `count` policies with the same luck.

        With them come the lowest and the highest observation of each policy.
        """
        model, steps, rng = self.model, self.model.steps, self._rng
        starts = np.repeat(self.halves.starts[:, None], count, axis=1)
        states, alive = steps.before[starts], np.ones(starts.shape)
        past = steps.past(starts, max(self.basis.lags, model.coordinates.reach))
        rewards, low, high = np.zeros((self.halves.length, *starts.shape)), states, states
        for stage in range(len(rewards)):
            actions = model.coding.features(vectors := policies(states, past, stage))
            x = self._regressors(states, actions, past)
            shocks = np.array([rng.choice(each, starts.shape[-1]) for each in self._shocks])
            after = states + (x @ self._motion + shocks[:, None]) * self.basis.move_spread
            after = np.where(self._integers, after.round(), after).clip(self._low, self._high)
            rows = np.minimum(starts + stage, model.fitted_rows - 1)
            is_logged = (rows == starts + stage) & (steps.depths[rows] >= stage)
            after = np.where(is_logged[..., None] & self._replayed, steps.after[rows], after)
            x = np.concatenate(self._outcome_blocks(x, states, actions, after), axis=-1)
            reward, last, ending = np.moveaxis((x @ self._outcome).clip(*self._ends), -1, 0)
            if function := model.reward_function:
                space = model.task.observations
                here, there = np.clip([states, after], space.low, space.high)
                pay = np.vectorize(function, signature="(s),(a),(s)->()")
                reward = last = pay(here, vectors, there)
            rewards[stage] = alive * (reward + ending * (last - reward))
            alive, low, high = alive * (1 - ending), np.minimum(low, after), np.maximum(high, after)
            if alive.max() < 1e-3:
                break
            past = remembered(np, past, states, actions) if self._has_past else past
            states = after
        return rewards, np.array([low.min(axis=(0, 2)), high.max(axis=(0, 2))])

    def _regressors(self, states: Floats, actions: Floats, past: Floats) -> Floats:
        window = self.basis.window(np, states, actions, past[..., : self.basis.lags, :])
        regressors: Floats = self.basis.regressors(np, window)
        return regressors

    def _outcome_blocks(
        self, x: Floats, before: Floats, actions: Floats, after: Floats
    ) -> list[Floats]:
        """What a reward or an ending may depend on: the step; products, as in a quadratic cost;
        absolute differences, as from a set point; the past; waves; and a constant.
        """
        basis, columns = self.basis, before.shape[-1]
        waves, present = len(basis.phases), len(basis.phases) + len(basis.frequencies)
        gains = basis.transform.diagonal()[:columns]
        step = np.concatenate([x[..., waves:present], (after - basis.centre[:columns]) * gains], -1)
        is_narrow = step.shape[-1] <= settings.MOST_CROSSED
        first, second = (np.triu_indices if is_narrow else np.diag_indices)(step.shape[-1])
        products = step[..., first] * step[..., second] / 2
        readings = np.concatenate([before, after, 0 * after[..., :1]], axis=-1)
        spreads = np.hstack([1 / gains, 1 / gains, 0])
        first, second = np.triu_indices(len(spreads) * is_narrow, 1)
        gaps = abs(readings[..., first] - readings[..., second]) / (
            spreads[first] + spreads[second]
        )
        angles = basis.angles(np.concatenate([after, actions], axis=-1)).astype(np.float32)
        bends = np.concatenate([x[..., :waves], np.cos(angles) * (2 / waves) ** 0.5], axis=-1)
        return [step, products, gaps, x[..., present + 1 :], bends, np.ones_like(x[..., :1])]
