"""The planner for models that fit in a table."""

from typing import Any

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.saveable import State, saved_array
from rekwire.models.finite.tally import Tally
from rekwire.models.optimistic import Optimistic
from rekwire.models.views import HybridView, TableView, View
from rekwire.planning.exact.solver import Solver
from rekwire.planning.rmax import Plan, RmaxPlanner

_ACCURACY = 1e-7  # as a share of the range of values


class _TablePlan:
    def __init__(self, view: TableView, solver: Solver) -> None:
        self.view, self.solver = view, solver

    def action_values(self, state: Floats, stage: int, among: Bools | None = None) -> Floats:
        node, solver = self.view.node(state, stage), self.solver
        if node < 0:
            return np.full(solver.mdp.actions, solver.unknown[stage if solver.horizon else 0])
        if among is None:
            return solver.action_values(node, stage)
        return solver.best_values(node, stage, among)

    def policy(self, states: Floats | None, allowed: Bools) -> Ints:
        stages = range(self.solver.horizon or 1)
        if states is None:
            return np.stack([self.solver.policy(stage) for stage in stages])
        nodes = np.array([self.view.node(state, 0) for state in states], np.int64)
        policy = np.stack([self.solver.policy(stage)[nodes] for stage in stages])
        for k in np.flatnonzero((self.solver.mdp.tables.allowed[nodes] != allowed).any(axis=1)):
            q = [self.solver.action_values(nodes[k], stage) for stage in stages]
            policy[:, k] = np.where(allowed[k], q, -np.inf).argmax(axis=1)
        return policy


class Exact(RmaxPlanner[TableView]):
    """Solves the model's sparse table, and repairs the solution as the table changes.

    With a horizon it is exact. With a discount it is within 1e-7 of the range of values.
    """

    def __init__(self) -> None:
        self._explorer: Solver | None = None
        self._restored: Floats = np.zeros(0)

    def policy(self, tally: Tally) -> Ints:
        table = self.recommended().policy(None, tally.masks.array)
        return table if tally.staged else table[tally.stages.array, np.arange(len(tally))][None]

    @staticmethod
    def suits(view: View) -> bool:
        return (
            view.table_always_fits if isinstance(view, HybridView) else isinstance(view, TableView)
        )

    def _solve(self, wrapped: Optimistic[TableView]) -> Plan:
        objective, table = self.objective, wrapped.view.table(wrapped.exploring)
        epsilon = _ACCURACY * wrapped.span or _ACCURACY
        solver = Solver(table, objective.discount, objective.horizon, epsilon, wrapped.unknown)
        if wrapped.exploring and not objective.horizon:
            solver.start_from(self._latest()[: table.states])
            self._explorer = solver
        return _TablePlan(wrapped.view, solver)

    def _latest(self) -> Floats:
        """Discounted values depend, in their last digits, on where the iteration began."""
        return self._restored if self._explorer is None else self._explorer.latest

    def cache(self) -> dict[str, Any]:
        return {"values": self._latest()}

    def restore_cache(self, cache: State) -> None:
        self._restored = saved_array("values", cache["values"], float, (None,), (-1e300, 1e300))
