"""Sound value intervals and certificates from a tally."""

import math
from functools import cached_property

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Floats, Ints
from rekwire.core.certificate import Certificate
from rekwire.core.errors import RekwireError
from rekwire.planning.finite.bounds import best_case, confidence_sets
from rekwire.planning.finite.outcomes import COUNT, MEAN
from rekwire.planning.finite.starts import over_starts
from rekwire.planning.finite.tally import Tally

# Shares of δ: all pairs, and all trials of frozen policies. The starts take the rest.
_PAIRS, TRIALS = 0.8, 0.1
_SMALL_SPACE = 10_000  # states; up to here δ is split evenly, and beyond by order of discovery


class Certifier:
    """Bounds that hold for a tally as it is now; make a new one when it has changed.

    They assume Markov observations, and the ranges that the objective declares.
    """

    def __init__(self, tally: Tally) -> None:
        self.tally, self.objective = tally, tally.objective
        assert self.objective.reward_range is not None
        self.reward_range = self.objective.reward_range
        self.limits = self.objective.value_limits()
        self._rows = len(self.limits[0]) if tally.staged else 1
        checks.fits_memory(
            "Bounds for each stage and state", 4 * self._rows * len(tally), "Shorten the horizon."
        )

    def interval(self, state: Floats, stage: int) -> tuple[float, float]:
        """Bounds on the optimal value of a state."""
        if self.tally.masks_vary:
            return -math.inf, math.inf
        node = self.tally.find(state, stage)
        if node < 0:
            return self.objective.value_bounds(stage)
        row = stage if self.tally.staged else 0
        low, high = float(self.lower[row, node]), float(self.upper[row, node])
        if stage == 0 and self.tally.starts.buffer[node]:
            floor, ceiling = self.objective.value_bounds(0)
            return max(low, floor), min(high, ceiling)
        return low, high

    @cached_property
    def upper(self) -> Floats:
        """Upper bounds on the optimal values, by row (stage) and node."""
        return self._induct(1)[0]

    @cached_property
    def lower(self) -> Floats:
        """Lower bounds on the optimal values, by row (stage) and node."""
        return self._induct(-1)[0]

    def optimistic_policy(self) -> Ints:
        """The actions that attain the upper bound; among equals, the way to the least tried."""
        span = float(self.limits[1][0] - self.limits[0][0])
        return self._induct(1, nudge=1e-9 * span)[1]

    def certificate(self, policy: Ints, tested: float = -math.inf) -> Certificate:
        """Bounds for `policy`, by row and node. `tested` is a lower bound from its own trials."""
        if self.tally.masks_vary:
            raise RekwireError(
                "A certificate needs Markov observations, but one state has shown two masks."
            )
        tally = self.tally
        nodes = np.flatnonzero(tally.starts.array)
        earned, best = self._induct(-1, policy)[0][0, nodes], self.upper[0, nodes]
        counts = tally.starts.array[nodes].astype(float)
        return over_starts(self.objective, counts, tally.quiet_starts, earned, best, tested)

    @cached_property
    def _sets(self) -> tuple[Floats, Floats]:
        tally, objective = self.tally, self.objective
        pairs, _, stats = tally.arrays()
        if objective.deterministic:
            return np.zeros((*pairs.shape[:2], 2)), np.stack([-stats[:, MEAN], stats[:, MEAN]])
        possible = (tally.task.observations.count or math.inf) * (
            1 if objective.stationary else len(self.limits[0])
        )
        rank = np.arange(1.0, len(tally) + 1)
        one_in = np.full(len(tally), possible) if possible <= _SMALL_SPACE else rank * (rank + 1)
        levels = np.log(one_in * tally.task.actions.count / (_PAIRS * objective.delta))
        return confidence_sets(pairs, stats, tally.found_at.array, levels, *self.reward_range)

    def _induct(
        self, sign: int, policy: Ints | None = None, nudge: float = 0.0
    ) -> tuple[Floats, Ints]:
        tally, objective, side = self.tally, self.objective, int(sign > 0)
        pairs, targets, stats = tally.arrays()
        sets, rewards = self._sets
        # return_range speaks of real episodes. It is not imposed on what was seen, which may be
        # worth more from a state and stage that no episode combines.
        caps, hopes = sign * objective.reward_limits()[side], sign * self.limits[side]
        if tally.staged:
            values, sweeps = np.zeros((self._rows + 1, len(tally))), self._rows
        else:
            values = caps[tally.stages.array][None]
            sweeps = 1 if objective.horizon else math.ceil(30 / (1 - objective.discount))
        all_seen = objective.stationary and len(tally) == tally.task.observations.count
        top_reward = sign * self.reward_range[side] if all_seen else math.inf
        shape = self._rows, len(tally)
        actions = np.zeros(shape, np.int64) if policy is None else policy.reshape(shape).copy()
        best_case(
            pairs, targets, stats[:, COUNT].copy(), sets, rewards[side], tally.masks.array,
            tally.stages.array, tally.sweep_order(), caps, hopes, top_reward, objective.discount,
            sweeps, float(sign), nudge, actions, policy is not None, values,
        )  # fmt: skip
        return sign * values + 0.0, actions
