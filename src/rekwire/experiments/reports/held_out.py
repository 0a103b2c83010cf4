"""Forecasts of the end of a log, by a model that was fitted to its beginning alone."""

from contextlib import suppress

import numpy as np

from rekwire.agents.base import Agent
from rekwire.core.arrays import Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.text import counted
from rekwire.experiments.runs.traces import Recorder, Trace, Traces
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.forecaster import fit_forecaster
from rekwire.models.continuous.steps import LOGGED

_MOST_CHECKED, _STRETCH = 5000, 200  # steps


def held_out(agent: Agent) -> Traces | None:
    """The last quarter of the logged steps: its first stretch, and the one forecast worst."""
    if not isinstance(model := getattr(agent, "model", None), Dynamics):
        return None
    steps = model.steps
    logged = int((steps.stages == LOGGED).cumprod().sum())  # training may have followed
    split = max(logged - _MOST_CHECKED, logged * 3 // 4)
    if not (forecaster := fit_forecaster(steps, 0, split, (model.memory + 1) * model.stride)):
        return None
    rows = np.arange(split, logged)
    forecast, after = forecaster.of_rows(steps, rows), steps.after[rows]
    known = forecast.support > 0.5
    low, high = (np.where(known[:, None], end, np.nan) for end in forecaster.bounds(forecast))
    held = np.asarray(((low <= after) & (after <= high)).all(axis=1))
    traces = Recorder(agent.task, agent.limits).traces
    traces.steps, traces.known, traces.held = len(rows), int(known.sum()), int(held.sum())

    starts = np.flatnonzero(steps.depths[rows] % _STRETCH == 0)
    stretches = np.split(np.arange(len(rows)), starts[starts > 0])
    worst = max(stretches, key=lambda stretch: np.count_nonzero(~held[stretch]))
    chosen = [("First stretch", stretches[0])] * (worst is not stretches[0])
    for name, stretch in [*chosen, ("Forecast worst", worst)]:
        at, never = rows[stretch], np.zeros(len(stretch), bool)
        label = f"{name}: {counted(len(at), 'step')} from step {at[0] + 1:,} of {logged:,}"
        seen = np.vstack([steps.before[at[0]], steps.after[at]])
        logs = seen, steps.vectors[at], steps.rewards[at], low[stretch], high[stretch], never, never
        traces.kept.append(Trace(label, *logs, _advice(agent, seen[:-1], steps.depths[at])))
    return traces


def _advice(agent: Agent, observations: Floats, depths: Ints) -> Floats:
    task, horizon = agent.task, agent.objective.horizon or 1
    advice = np.full((len(depths), task.actions.columns.size), np.nan)
    for row, observation, depth in zip(advice, observations, depths, strict=True):
        with suppress(BadValueError):  # a mask may allow nothing
            action = agent.best_action(task.observations.value(observation), int(depth) % horizon)
            row[:] = task.actions.columns.vector(action)
    return advice
