"""How many steps to simulate as one, and how many earlier ones the state must hold."""

import math

import numpy as np

from rekwire.core.arrays import Floats
from rekwire.models.continuous import settings
from rekwire.models.continuous.encoding import Coordinates
from rekwire.models.continuous.scales import standardised
from rekwire.models.continuous.steps import Trajectories

_PENALTIES = 1e-4, 1e-3, 1e-2, 1e-1, 1.0
_NEGLIGIBLE = 0.02  # of a move's variance
_HYSTERESIS = 0.45  # in the log of the stride


def choose_stride(steps: Trajectories, current: int, horizon: int) -> int:
    """Enough steps for the typical column to move a good part of its spread."""
    before, after = steps.before[-settings.SAMPLE :], steps.after[-settings.SAMPLE :]
    spreads, moves = np.vstack([before, after]).std(axis=0), after - before
    moving = (spreads > 0) & moves.any(axis=0)
    longest = min(settings.LONGEST_STRIDE, horizon // settings.FEWEST_STRIDES)
    if steps.ended.any():
        longest = min(longest, settings.LONGEST_STRIDE_TO_ENDINGS)
    while longest > 1 and np.mean(steps.depths >= longest) < 0.5:  # few runs are that long
        longest -= 1
    if longest <= 1 or not moving.any():
        return 1
    speed = np.median(np.sqrt(np.mean((moves[:, moving] / spreads[moving]) ** 2, axis=0)))
    wanted = min(max(settings.STRIDE_MOVE / max(speed, 1e-9), 1), longest)
    is_near = abs(math.log(wanted / current)) < _HYSTERESIS and current <= longest
    return current if is_near else round(wanted)


def choose_memory(steps: Trajectories, frame: Coordinates) -> int:
    """The shortest memory that predicts far better than none, as dead time or hidden speeds make.

    The judge is the leave-one-out error of a kernel regression on the present, plus a linear one on
    the past. It interpolates, so the past gets no credit for a curve that the present explains.
    """
    stride, depths = frame.stride, steps.depths
    rows = np.flatnonzero(depths >= stride - 1)[::-stride][: settings.MEMORY_ROWS] - (stride - 1)
    if len(rows) < settings.FIRST_MEMORY_TEST // 2:
        return frame.memory
    runs, columns = steps.runs(rows, np.full(len(rows), stride), stride), steps.columns
    longest = frame._replace(memory=settings.MEMORIES[-1])
    states = longest.states(np, steps.before[rows], steps.past(rows, longest.reach))
    present, pasts = states[:, :columns], np.split(states[:, columns:], longest.memory, axis=1)
    moves = standardised(frame.scaled(runs.after) - present)
    x = standardised(np.hstack([present, runs.actions]))
    products = x @ x.T / x.shape[1]
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
    kernel = 1 + products + 3 * np.exp(-squares / 4)
    errors = {0: _leave_one_out(kernel, moves)}
    for memory, past in enumerate(pasts, 1):
        earlier = np.hstack([standardised(past[:, :columns] - present), past[:, columns:]])
        kernel += earlier @ earlier.T / earlier.shape[1]
        if memory in settings.MEMORIES:
            errors[memory] = _leave_one_out(kernel, moves)

    def beats(memory: int, other: int, slack: float = 1.0) -> bool:
        ratios = errors[memory] / errors[other] / slack
        in_all = np.exp(np.log(ratios).mean()) < settings.MEMORY_GAIN
        return bool(in_all or ratios.min() < settings.ONE_COLUMN_GAIN)

    chosen = 0
    for memory in settings.MEMORIES[1:]:  # a change costs a refit, so the present one has an edge
        if beats(memory, chosen, 1.25 if memory == frame.memory else 1.0):
            chosen = memory
    return chosen


def _leave_one_out(kernel: Floats, labels: Floats) -> Floats:
    """The mean squared error of each column, at the penalty that suits it best."""
    values, vectors = np.linalg.eigh(kernel)
    projected, errors = vectors.T @ labels, []
    for penalty in _PENALTIES:
        inverse = 1 / (values.clip(0) + penalty)
        residuals = vectors @ (inverse[:, None] * projected) / (vectors**2 @ inverse)[:, None]
        errors.append(np.mean(residuals**2, axis=0))
    least: Floats = np.min(errors, axis=0) + _NEGLIGIBLE
    return least
