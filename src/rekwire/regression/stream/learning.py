"""The compiled work of learning a row, once `forecasting.py` has predicted it."""

import math

from rekwire.core.arrays import Bools, Floats
from rekwire.core.jit import kernel, portable
from rekwire.regression.stream.calibration import calibrate
from rekwire.regression.stream.forecasting import predict, resolution
from rekwire.regression.stream.layout import (
    ANSWERED,
    AXES,
    BLEND,
    DRIFT,
    FIRST_FIT,
    MEMORY,
    NEIGHBOURS,
    RECENT,
    SCALE,
    TOO_FEW_ROWS,
    TOO_WIDE,
    Record,
    Records,
)
from rekwire.regression.stream.support import observe
from rekwire.regression.stream.trackers import add_sample, track


@portable
def remember(
    state: Record, memory: Floats, forecast: Record, row: Floats, y: float, residual: float
) -> None:
    """Keep the row among the recent ones; the one it replaces may join the sample."""
    slot = state.held % RECENT
    if state.held >= RECENT:
        place = state.held
        if place >= MEMORY:
            # Reservoir sampling. The golden ratio's multiples stand in for uniform draws.
            draw = state.rows * 0.6180339887498949
            place = RECENT + int((draw - math.floor(draw)) * (state.held - RECENT + 1))
        if place < MEMORY:
            state.targets[place] = state.targets[slot]
            for index in range(len(row)):
                memory[place, index] = memory[slot, index]
        if place < NEIGHBOURS:
            state.residuals[place] = state.residuals[slot]
            for axis in range(AXES):
                state.points[axis, place] = state.points[axis, slot]
    state.targets[slot], state.residuals[slot] = y, residual
    for index in range(len(row)):
        memory[slot, index] = row[index]
    for axis in range(AXES):
        state.points[axis, slot] = forecast.point[axis]
    state.held += 1


@portable
def update_averages(state: Record, forecast: Record, y: float, left: float) -> None:
    """Move the running means on by a row whose residual, once learned, is `left`."""
    rate = max(4.0 / (state.held + 4), 0.01)
    # One wild error counts for little; two in a row count in full.
    cap = 10.0 * max(state.error_slow, state.error_last) + 1e3 * resolution(state)
    if state.rows <= FIRST_FIT:
        cap = math.inf
    size = state.error_last = min(abs(y - forecast.estimate), cap)
    state.error_fast += 0.15 * (size - state.error_fast)
    state.error_slow += rate * (size - state.error_slow)
    state.error_long += max(4.0 / (state.held + 4), 0.002) * (size - state.error_long)
    size = min(abs(y - forecast.base), 10.0 * state.error_base + cap)
    state.error_base += rate * (size - state.error_base)
    state.usual_jump += rate * (abs(y - state.y_last) - state.usual_jump)
    state.usual_size += rate * (abs(y) - state.usual_size)
    state.usual_leverage += rate * (min(forecast.leverage, 2.0) - state.usual_leverage)
    distance = min(forecast.distance, 10.0 * state.usual_distance + 0.5)
    state.usual_distance += rate * (distance - state.usual_distance)
    state.novelty += rate * (forecast.novel - state.novelty)
    state.y_before, state.y_last = state.y_last, y
    state.residual_before, state.residual_last = state.residual_last, left
    state.residual_fast += 0.25 * (left - state.residual_fast)
    state.residual_slow += 0.04 * (left - state.residual_slow)


@portable
def refit_is_due(state: Record, size: float, news: bool) -> bool:
    """Watch the size of the errors for a change, and say whether to refit now."""
    # Page's cumulative sum notices errors that stay well above their long-run size.
    if state.alarm == 0.0:
        state.alarm_start = state.rows - 1
    ratio = size / (state.error_long + resolution(state))
    state.alarm = max(0.0, state.alarm + min(ratio, 5.0) - 1.8)
    if state.alarm > 40.0 and state.rows - state.alarm_start >= 32:
        state.change, state.alarm, news = state.alarm_start, 0.0, True
    if news and state.rows > 32:
        state.wants_refit = 1
    # Refits that the schedule does not call for are paid from a credit, to bound the cost.
    state.credit = min(state.credit + 0.5, 2.0 * MEMORY)
    affordable = state.credit >= min(state.held + 256, MEMORY)
    return bool(state.rows >= state.next_refit or (state.wants_refit == 1 and affordable))


@kernel
def learn(
    states: Records,
    calibration: Records,
    columns: Records,
    levels: Records,
    factor: Floats,
    forecasts: Records,
    memory: Floats,
    row: Floats,
    actual: float,
) -> bool:
    """Learn the row whose forecast was made last; return whether a refit is due."""
    state, forecast, y = states[0], forecasts[0], actual
    if state.rows == 0:
        state.y_low = state.y_high = state.y_last = factor[0, 1] = y
        forecast.base = forecast.estimate = y
    state.rows += 1
    tiny, fitted, weight = resolution(state), state.rows > FIRST_FIT, 1.0
    if fitted:
        reason = forecast.reason
        if reason == ANSWERED or reason == TOO_WIDE or reason == TOO_FEW_ROWS:  # noqa: SIM109
            calibrate(calibration[0], abs(y - forecast.estimate), forecast.scale)
        # One wild target must not derail what follows. A run of them moves the limits.
        span = max(state.y_high - state.y_low, 20.0 * state.error_last, 1e6 * tiny)
        if state.y_high > state.y_low:
            y = min(max(y, state.y_low - 2.0 * span), state.y_high + 2.0 * span)
        # Huber's weight: a residual counts in full up to a few times the usual one.
        limit = 6.0 * max(state.error_base, state.noise) * math.sqrt(1.0 + forecast.leverage)
        weight = min(1.0, (limit + tiny) / (abs(y - forecast.base) + tiny))
    state.y_low, state.y_high = min(state.y_low, y), max(state.y_high, y)
    error, residual = y - forecast.estimate, y - forecast.base
    add_sample(factor, forecast.features, y - forecast.effects, weight, forecast.scratch)
    left = residual / (1.0 + weight * forecast.leverage)
    news = observe(columns, levels, row, left, weight)
    if fitted:
        track(state, forecast, DRIFT, left, weight)
        # Each row counts in units of its own scale, and outliers count less.
        unit = 0.5 * (forecast.scale + state.error_slow)
        for value in forecast.inputs[BLEND]:
            unit = max(unit, 1e-4 * abs(value))
        track(state, forecast, BLEND, residual, 0.5 / (unit * max(unit, 0.5 * abs(error))))
        # One scoring step of a gamma regression with a log link.
        excess = min(abs(error) / forecast.scale, 6.0) - 1.0
        track(state, forecast, SCALE, forecast.exponent + excess, 1.0)
    update_averages(state, forecast, y, left)
    remember(state, memory, forecast, row, actual, weight * left)
    return refit_is_due(state, abs(error), news)


@kernel
def run(
    states: Records,
    calibration: Records,
    columns: Records,
    levels: Records,
    factor: Floats,
    forecasts: Records,
    terms: Records,
    memory: Floats,
    rows: Floats,
    unplaced: Bools,
    targets: Floats,
    results: Records,
) -> tuple[int, bool]:
    """Predict and learn rows until a refit is due; return how many, and whether it is.

    `results` gets an entry for each row.
    """
    shared = states, calibration, columns, levels, factor, forecasts
    for i in range(len(rows)):
        result, row, y = results[i], rows[i], targets[i]
        answer = predict(*shared, terms, row, unplaced[i])
        result.reason, result.estimate, result.half_width = answer
        result.culprit = forecasts[0].culprit
        if learn(*shared, memory, row, y):
            return i + 1, True
    return len(rows), False
