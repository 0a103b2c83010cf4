"""The planners for models with too many states to list."""

from typing import cast

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.threads import one_thread
from rekwire.models.optimistic import Optimistic
from rekwire.models.views import (
    MAX_HYBRID_ENTRIES,
    Expectations,
    HybridView,
    LinearView,
    TableView,
    View,
)
from rekwire.planning.exact.planner import Exact
from rekwire.planning.rmax import Plan, RmaxPlanner

_MAX_SWEEPS = 5000


class _ProjectedPlan:
    def __init__(self, wrapped: Optimistic[LinearView]) -> None:
        self.wrapped, horizon = wrapped, wrapped.objective.horizon
        self._asked: tuple[bytes, Expectations] | None = None
        anchors, allowed, projector = wrapped.view.projection(wrapped.exploring)
        self.weights = np.zeros((horizon or 1, len(projector)))  # of the next stage's values
        values = np.zeros(len(allowed))
        with one_thread():
            for sweep in range((horizon or min(wrapped.objective.sweeps(5e-6), _MAX_SWEEPS)) - 1):
                row = horizon - 1 - sweep if horizon else 0
                q, before = wrapped.backup(anchors, self.weights[row], row), values
                values = q.max(axis=1, where=allowed, initial=-np.inf)
                self.weights[max(row - 1, 0)] = projector @ values
                if not horizon and np.abs(values - before).max(initial=0) <= 1e-7 * wrapped.span:
                    break

    def action_values(self, state: Floats, stage: int, among: Bools | None = None) -> Floats:
        wrapped, row = self.wrapped, stage if self.wrapped.objective.horizon else 0
        if self._asked is None or self._asked[0] != state.tobytes():
            self._asked = state.tobytes(), wrapped.view.expectations(state[None], wrapped.exploring)
        q: Floats = wrapped.backup(self._asked[1], self.weights[row], row)[0]
        return q

    def policy(self, states: Floats | None, allowed: Bools) -> Ints:
        # One state at a time, as `recommend` does: a batch could round a near tie otherwise.
        assert states is not None
        policy = np.zeros((len(self.weights), len(states)), np.int64)
        for node, (state, mask) in enumerate(zip(states, allowed, strict=True)):
            q = [self.action_values(state, stage) for stage in range(len(policy))]
            policy[:, node] = np.where(mask, q, -np.inf).argmax(axis=1)
        return policy


class Projected(RmaxPlanner[LinearView]):
    """Value iteration with values that are linear in the model's features.

    Each sweep backs up a set of anchor states exactly and fits the features' weights to them, so
    its cost ignores the number of states. That is exact in a linear MDP. In a factored one it is
    an approximation with no guarantee, good when values are near a sum of local terms.
    """

    @staticmethod
    def suits(view: View) -> bool:
        return isinstance(view, LinearView)

    def _solve(self, wrapped: Optimistic[LinearView]) -> Plan:
        return _ProjectedPlan(wrapped)


class Hybrid(Exact):
    """`Exact` while the model's table has at most 2²² non-zero entries, and else `Projected`."""

    @staticmethod
    def suits(view: View) -> bool:
        return isinstance(view, HybridView)

    def _solve(self, wrapped: Optimistic[TableView]) -> Plan:
        both = cast(Optimistic[HybridView], wrapped)
        fits = both.view.table_size() <= MAX_HYBRID_ENTRIES
        return super()._solve(both) if fits else _ProjectedPlan(both)
