"""The compiled work on one row: predict it, then learn it.

A prediction has three stages. Ridge regression on the basis gives the base. The BLEND
regression corrects it from the neighbours' residuals, the latest rows and the DRIFT
regression, each as far as it has lately helped. The SCALE regression says how large
the error is likely to be, and the calibration turns that into an interval.
"""

import math

from rekwire.core.arrays import Bools, Floats
from rekwire.core.jit import kernel, portable
from rekwire.regression.basis import expand_row
from rekwire.regression.calibration import calibrate, half_width, within_tolerance
from rekwire.regression.layout import (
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
    TRACKED,
    UNFAMILIAR,
    Record,
    Records,
)
from rekwire.regression.neighbours import coordinate, search
from rekwire.regression.support import inspect, observe
from rekwire.regression.trackers import add_sample, consult, evaluate, track

NEAR = 8.0  # Up to this many usual steps from the last row, that row is a fair guide.


@portable
def resolution(state: Record) -> float:
    """Return the smallest error that rounding lets one tell from none."""
    return float(1e-13 * max(-state.y_low, state.y_high) + 1e-100)


@portable
def consult_neighbours(state: Record, columns: Records, row: Floats, forecast: Record) -> float:
    """Put three means of the neighbours' residuals in the blend; return their mean size."""
    for axis in range(AXES):
        forecast.point[axis] = coordinate(state, columns, axis, row[state.axis_columns[axis]])
    found = search(state, forecast)
    forecast.distance = math.sqrt(forecast.distances[forecast.nearest[0]]) if found else 0.0
    softening = 0.05 * state.usual_distance**2 + 1e-12
    mean = close = size = total = 0.0
    for place in range(found):
        neighbour = forecast.nearest[place]
        residual = state.residuals[neighbour]
        closeness = (softening / (softening + forecast.distances[neighbour])) ** 2
        mean += residual / found
        size += abs(residual) / found
        close += closeness * residual
        total += closeness
    blend = forecast.inputs[BLEND]
    blend[0], blend[1], blend[2] = mean, close / (total + 1e-30), close / (total + 0.3)
    return size


@portable
def blend_correction(state: Record, forecast: Record) -> float:
    """Return what to add to the base, once the neighbours have been consulted."""
    drift, blend = forecast.inputs[DRIFT], forecast.inputs[BLEND]
    for i in range(TRACKED):
        drift[i] = 0.0 if state.drift_terms[i] < 0 else forecast.features[state.drift_terms[i]]
    blend[3] = forecast.effects
    blend[4] = consult(state, forecast, DRIFT)
    blend[5] = state.residual_last
    blend[6] = state.residual_before
    blend[7] = state.residual_fast
    blend[8] = state.residual_slow
    blend[9] = state.y_last - forecast.base
    blend[10] = state.y_last - state.y_before
    return consult(state, forecast, BLEND)


@portable
def error_scale(
    state: Record, forecast: Record, local: float, missing: float, thin: float
) -> float:
    """Return the expected absolute error: the usual one, times a factor per warning sign."""
    tiny = resolution(state)
    usual: float = state.error_slow + tiny
    spread = 0.0
    for i in range(state.n_spread):
        spread += state.spread_weights[i] * forecast.features[state.spread_terms[i]]
    estimate, signs = forecast.estimate, forecast.inputs[SCALE]
    signs[0] = 1.0
    signs[1] = math.log(0.1 + state.error_fast / usual)
    signs[2] = math.log(0.5 + state.error_last / usual)
    signs[3] = math.log(0.2 + local / (state.neighbour_error + tiny)) if state.n_spread else 0.0
    signs[4] = math.log(max(spread, 0.15)) if state.n_spread else 0.0
    signs[5] = math.log((1.0 + forecast.leverage) / (1.0 + state.usual_leverage))
    signs[6] = math.log(0.5 + abs(estimate - forecast.base) / (state.error_base + tiny))
    signs[7] = math.log(0.5 + forecast.distance / (state.usual_distance + 1e-3))
    signs[8] = min(3.0 * missing, 2.0)
    signs[9] = math.log(1.0 + thin + forecast.novel)
    signs[10] = math.log(0.5 + abs(estimate - state.y_last) / (state.usual_jump + tiny))
    signs[11] = math.log(0.1 + abs(estimate) / (state.usual_size + tiny))
    for i in range(TRACKED):
        signs[i] = min(signs[i], 5.0)
    forecast.exponent = min(max(consult(state, forecast, SCALE), -5.0), 10.0)
    return usual * math.exp(forecast.exponent)


@kernel
def predict(
    states: Records,
    calibration: Records,
    columns: Records,
    levels: Records,
    terms: Records,
    factor: Floats,
    forecasts: Records,
    row: Floats,
    stranger: bool,
    ahead: float,
) -> tuple[int, float, float]:
    """Fill in the forecast for `row`; return its reason, estimate and half width.

    The row comes `ahead` rows after the last one learned. Only the forecast changes.
    """
    state, forecast = states[0], forecasts[0]
    steps, missing, thin = inspect(state, columns, levels, row, stranger, forecast)
    expand_row(terms, row, forecast.features)
    fitted, forecast.leverage = evaluate(factor, forecast.features, forecast.scratch)
    forecast.base = fitted + forecast.effects
    local = consult_neighbours(state, columns, row, forecast)
    correction = blend_correction(state, forecast)
    forecast.estimate = forecast.base + correction
    scale = error_scale(state, forecast, local, missing, thin)

    # The latest rows say little about one that lies far from them: the error of leaning
    # on them grows as a random walk's does, until it reaches that of the base alone.
    excess = max(steps / NEAR, ahead) - 1.0
    if excess > 0.0 and state.error_slow < 0.8 * state.error_base:
        alone = max(scale, 1.5 * state.error_base)
        trust = 1.0 / (1.0 + excess * (scale / alone) ** 2)
        forecast.estimate = forecast.base + trust * correction
        scale = math.sqrt(trust * scale**2 + (1.0 - trust) * alone**2)

    forecast.scale, forecast.half_width = scale, half_width(calibration[0], scale)
    if forecast.half_width == math.inf:
        forecast.reason, forecast.culprit = TOO_FEW_ROWS, -1
    elif forecast.reason == ANSWERED:
        far = forecast.distance > 6.0 * state.usual_distance + 0.25
        if far or forecast.leverage > 20.0 * state.usual_leverage + 2.0:
            forecast.reason = UNFAMILIAR
        elif not within_tolerance(calibration[0], forecast.half_width):
            forecast.reason = TOO_WIDE
    return forecast.reason, forecast.estimate, forecast.half_width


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
    memory: Floats,
    forecasts: Records,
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
        surprise = min(abs(error) / forecast.scale, 6.0) - 1.0
        track(state, forecast, SCALE, forecast.exponent + surprise, 1.0)
    update_averages(state, forecast, y, left)
    remember(state, memory, forecast, row, actual, weight * left)
    return refit_is_due(state, abs(error), news)


@kernel
def run(
    states: Records,
    calibration: Records,
    columns: Records,
    levels: Records,
    terms: Records,
    factor: Floats,
    memory: Floats,
    forecasts: Records,
    rows: Floats,
    strangers: Bools,
    ahead: Floats,
    targets: Floats,
    results: Records,
) -> tuple[int, bool]:
    """Predict and learn rows until a refit is due; return how many, and whether it is.

    A row whose target is NaN is predicted only. `results` gets an entry for each row.
    """
    for i in range(len(rows)):
        result, row, y = results[i], rows[i], targets[i]
        result.reason, result.estimate, result.half_width = predict(
            states,
            calibration,
            columns,
            levels,
            terms,
            factor,
            forecasts,
            row,
            strangers[i],
            ahead[i],
        )
        result.culprit = forecasts[0].culprit
        if math.isnan(y):
            continue
        if learn(states, calibration, columns, levels, factor, memory, forecasts, row, y):
            return i + 1, True
    return len(rows), False
