"""The policy for integer observations as a table, and a step that looks its action up there."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from rekwire.agents.base import Agent
from rekwire.agents.policy import ForecastingPolicy, Policy, is_safe
from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError
from rekwire.stats.mlp import Array

_WHOLE, _MOST = 200_000, 5_000_000  # states times stages: of a whole space, and of those visited
_EXACT = 2**24  # 32 bits tell integers apart up to here


class PolicyTable:
    """`actions` and `known` are by stage and state, or have one stage if all are alike."""

    def __init__(self, agent: Agent, policy: Policy) -> None:
        self.task, stages = agent.task, agent.objective.horizon or 1
        forecasts = policy.parts.forecasts if isinstance(policy, ForecastingPolicy) else None
        columns, actions, states, entries = self.task.observations, self.task.actions, [], []
        for state in _states(agent, policy, stages):
            with contextlib.suppress(BadValueError):  # a mask may allow no action there
                observation, column = columns.value(state), []
                if forecasts:
                    forecasts.reset()
                for stage in range(stages):
                    number = actions.index(agent.best_action(observation, stage))
                    if forecasts:
                        forecasts.see(state)
                    expects = forecasts and forecasts.bounds(actions.rows[number])
                    column.append((number, is_safe(expects or None, policy.limits)))
                states.append(state)
                entries.append(column)
        if not states:
            raise BadValueError("The agent has visited no state yet. Train it, or give it a log.")
        table = np.transpose(entries)
        self.width = int((table != table[:, :1]).any())  # the memory holds the stage, if it matters
        self.states, (self.actions, self.known) = (
            np.array(states),
            table[:, : None if self.width else 1],
        )

    def header(self) -> list[str]:
        """The names of the columns of `rows`."""
        sizes = self.task.observations.size, self.task.actions.columns.size
        observations, actions = (
            [f"{role}[{k}]" if size > 1 else role for k in range(size)]
            for role, size in zip(("observation", "action"), sizes, strict=True)
        )
        return ["stage"] * self.width + (self.task.names or observations) + actions + ["known"]

    def rows(self) -> Iterator[list[Any]]:
        """One for each stage and state."""
        vectors = [
            [int(x) if x.is_integer() else x for x in row]
            for row in self.task.actions.vectors.tolist()
        ]
        states = self.states.astype(np.int64).tolist()
        for (stage, row), number in np.ndenumerate(self.actions):
            yield [stage] * self.width + states[row] + vectors[number] + [self.known[stage, row]]

    def __call__(self, xp: Any, state: Array, memory: Array) -> tuple[Array, Array, Array]:
        """A state that the table lacks gets the first action, and is not known."""
        stages, count = self.actions.shape
        if max(np.abs(self.states).max(), np.abs(self.task.actions.vectors).max()) > _EXACT:
            raise BadValueError(
                f"ONNX tensors have 32 bits, which cannot hold integers over {_EXACT:,}. Export a "
                ".csv table, or number the states from 0."
            )
        weights = _hash_weights(self.states)
        row = xp.look_up(state @ weights[:, None], (self.states @ weights).astype(np.int64))[0]
        is_there = xp.max(abs(xp.take(self.states, row, axis=0) - state)) <= 0
        place = xp.asarray(memory[0], dtype=np.int64) * count + row if self.width else row
        number, known = (
            xp.where(is_there, xp.take(table.ravel(), place, axis=0), 0)
            for table in (self.actions, self.known)
        )
        action = xp.take(self.task.actions.vectors, number, axis=0)
        return action, xp.minimum(memory + 1, stages - 1), known


def _states(agent: Agent, policy: Policy, stages: int) -> Floats:
    """All those of a small space. Of a large one, or where there are masks, those visited."""
    columns, tally = agent.task.observations, getattr(getattr(agent, "model", None), "tally", None)
    is_masked = isinstance(policy, ForecastingPolicy) and policy.masks.in_use
    size = (columns.count or np.inf) * stages
    if tally is not None and (is_masked or size > _WHOLE):
        visited: Floats = np.unique(tally.states.array, axis=0)
        if (size := len(visited) * stages) <= _MOST:
            return visited
    if size > _MOST:
        raise BadValueError(
            f"A table of this policy would have over {_MOST:,} rows, one for each state and stage. "
            "With discount= in place of a horizon it has one stage."
        )
    return np.array(list(itertools.product(*map(np.arange, columns.low, columns.high + 1))))


def _hash_weights(states: Floats) -> Floats:
    """Whole numbers whose products with `states` are exact, and all differ."""
    rng, bound = np.random.default_rng(0), 2**52 // max(int(np.abs(states).sum(axis=1).max()), 1)
    while True:
        weights: Floats = rng.integers(bound, size=states.shape[1]).astype(float)
        if len(np.unique(states @ weights)) == len(states):
            return weights
