"""The compiled work of predicting a row.

A prediction has three stages. Ridge regression on the basis gives the base. The BLEND
regression corrects it from the neighbours' residuals, the latest rows and the DRIFT
regression, each as far as it has lately helped. The SCALE regression says how large
the error is likely to be, and the calibration turns that into an interval.
"""

import math

from rekwire.core.arrays import Floats
from rekwire.core.jit import kernel, portable
from rekwire.regression.stream.basis import expand_row
from rekwire.regression.stream.calibration import half_width, within_tolerance
from rekwire.regression.stream.layout import (
    ANSWERED,
    AXES,
    BLEND,
    DRIFT,
    SCALE,
    TOO_FEW_ROWS,
    TOO_WIDE,
    TRACKED,
    UNFAMILIAR,
    Record,
    Records,
)
from rekwire.regression.stream.neighbours import coordinate, search
from rekwire.regression.stream.support import inspect
from rekwire.regression.stream.trackers import consult, evaluate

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


@portable
def look_ahead(state: Record, forecast: Record, scale: float, excess: float) -> float:
    """Adjust the estimate of a row `excess` steps beyond the next; return its error scale."""
    widened, span = scale, state.y_high - state.y_low
    if state.error_slow < 0.8 * state.error_base:
        # The error of leaning on the latest rows grows as a random walk's does, until it
        # reaches that of the base alone.
        alone = max(scale, 1.5 * state.error_base)
        trust = 1.0 / (1.0 + excess * (scale / alone) ** 2)
        forecast.estimate = forecast.base + trust * (forecast.estimate - forecast.base)
        widened = math.sqrt(trust * scale**2 + (1.0 - trust) * alone**2)
    unexplained = state.held < state.rows or state.error_base > 10.0 * state.usual_jump
    if unexplained and state.usual_jump < 0.02 * span:
        # A target that creeps for no reason that the inputs show may keep its pace.
        widened = max(widened, min(max(scale, state.usual_jump) * excess, 0.25 * span))
    return widened


@kernel
def predict(
    states: Records,
    calibration: Records,
    columns: Records,
    levels: Records,
    factor: Floats,
    forecasts: Records,
    terms: Records,
    row: Floats,
    unplaced: bool,
) -> tuple[int, float, float]:
    """Fill in the forecast for `row`; return its reason, estimate and half width.

    The row is taken to be the next in line. Only the forecast changes.
    """
    state, forecast = states[0], forecasts[0]
    steps, missing, thin = inspect(state, columns, levels, row, unplaced, forecast)
    expand_row(terms, row, forecast.features)
    fitted, forecast.leverage = evaluate(factor, forecast.features, forecast.scratch)
    forecast.base = fitted + forecast.effects
    local = consult_neighbours(state, columns, row, forecast)
    forecast.estimate = forecast.base + blend_correction(state, forecast)
    scale = error_scale(state, forecast, local, missing, thin)

    excess = steps / NEAR - 1.0
    if excess > 0.0:
        scale = look_ahead(state, forecast, scale, excess)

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
