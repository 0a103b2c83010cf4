"""Falling back on what each pair really did, as far as the structure has proved wrong."""

from typing import Any

import numpy as np
import scipy.sparse

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.state_index import ENDED
from rekwire.models.factored import settings
from rekwire.models.factored.laws import PRIOR_WEIGHTS, prior_weight
from rekwire.models.merged_steps import MergedSteps, sums

NEGLIGIBLE = 1e-4  # of the rewards' variance: a smaller misfit is the ridge's own bias


class OwnResults:
    """The pairs that `steps` tried. `row` is the pair of each of their entries."""

    def __init__(self, steps: MergedSteps, actions: int) -> None:
        self.steps = steps
        pairs, self.row = np.unique(steps.nodes * actions + steps.actions, return_inverse=True)
        self.nodes, self.actions = np.divmod(pairs, actions)
        self.visits = sums(self.row, steps.counts)
        self.rewards = sums(self.row, steps.counts * steps.rewards) / self.visits
        apart = steps.counts * (steps.rewards - self.rewards[self.row]) ** 2
        self.scatter = sums(self.row, steps.scatter + apart)
        self._floor = NEGLIGIBLE * self.visits.sum() * self.rewards.var() if len(pairs) else 0.0
        has_repeats = self.visits.sum() - len(pairs) >= settings.STEADY_REPEATS
        self._steady_moves = has_repeats and len(pairs) == len(self.row)
        self.steady_rewards = has_repeats and self.scatter.sum() <= 1e-9 * self._floor

    def doubted(self, chances: Floats, actions: int) -> Bools:
        """The actions with a result that never varies, yet has low `chances`, by entry."""
        return sums(self.steps.actions, (chances < 0.5) & self._steady_moves, actions) > 0

    def moves(self, joint: Any, chances: Floats, pairs: Ints, numbers: Ints) -> Any:
        """`joint`, with the rows `pairs` mixed with their own results. `numbers` is by node."""
        steps, visits = self.steps, self.visits[self.row]
        going = steps.targets != ENDED
        weight = prior_weight(steps.counts, visits - 1, chances.clip(1e-12))
        if self._steady_moves and chances.min() < 1:
            weight = 0.0
        if weight is None or not going.any():
            return joint
        # Squared, or optimism would long be drawn to states that only the product can reach.
        trust = np.ones(joint.shape[0])
        trust[pairs] = (weight / (self.visits + weight)) ** 2
        rows = pairs[self.row]
        own = (steps.counts * (1 - trust[rows]) / visits)[going]
        entries = rows[going], numbers[steps.targets[going]]
        joint.data *= trust.repeat(np.diff(joint.indptr))
        return joint + scipy.sparse.csr_array((own, entries), shape=joint.shape)

    def mean_rewards(self, predicted: Floats) -> Floats:
        """Each pair's, between that `predicted` and its own: as best foretells a step left out."""
        misses, visits = self.rewards - predicted, self.visits
        if visits @ misses**2 <= self._floor or not self._floor:
            return predicted
        if self.steady_rewards:
            return self.rewards
        repeated = visits > 1
        count, miss, scatter = (each[repeated] for each in (visits, misses, self.scatter))
        weights = np.append(PRIOR_WEIGHTS, np.inf)
        shares = 1 / (count - 1 + weights[:, None])
        errors = (1 + shares) ** 2 @ scatter + (1 - shares * (count - 1)) ** 2 @ (count * miss**2)
        errors += self._floor
        if count.sum() / 2 * np.log(errors[-1] / errors.min()) < settings.CLEAR_REWARD_GAIN:
            return predicted
        return np.asarray(predicted + misses * visits / (visits + weights[errors.argmin()]))
