"""What each column has shown so far, and whether that supports a new row."""

import math

from rekwire.core.arrays import Floats
from rekwire.core.jit import portable
from rekwire.regression.stream.layout import (
    ANSWERED,
    CATEGORY,
    ENOUGH,
    MISSING_VALUE,
    NUMBER,
    OUT_OF_RANGE,
    PHASE,
    UNSEEN_CATEGORY,
    UNSEEN_COLUMN,
    Record,
    Records,
)
from rekwire.regression.stream.levels import MAX_WEIGHT, find_level

REACH = 0.3  # How far from the values seen an answer may lie, as a share of their span.
# Where this share of rows brings something new, as identifiers do, new things are the
# rule: the errors on them are in the calibration, and they are answered.
ROUTINE = 0.2
MANY, TRICKLE = 100, 0.01  # Among this many categories, this share of new ones is enough.
FRINGE = 1.0  # A few values this many spans from the bulk of a column support nothing,
STRAYS = 0.03  # unless they are this share of the recent rows.


@portable
def is_routine(novelty: float, distinct: int) -> bool:
    """Return whether new categories are the rule in a column."""
    return novelty >= (TRICKLE if distinct >= MANY else ROUTINE)


@portable
def is_stray(column: Record, value: float) -> bool:
    """Return whether a number lies far from the bulk of its column."""
    span = column.bulk_high - column.bulk_low
    return bool(0.0 < FRINGE * span < max(column.bulk_low - value, value - column.bulk_high))


@portable
def inspect(
    state: Record, columns: Records, levels: Records, row: Floats, unplaced: bool, forecast: Record
) -> tuple[float, float, float]:
    """Set the forecast's `reason`, `culprit`, `novel` and `effects` from the columns.

    `unplaced` says that the row also had a column for which there is no place yet.
    Returns how many usual steps the row lies from the one learned last, the relevance
    of its missing columns, and how little is known about its categories.
    """
    forecast.reason = UNSEEN_COLUMN if unplaced and state.novelty < ROUTINE else ANSWERED
    forecast.culprit, forecast.effects = -1, 0.0
    forecast.novel = 1.0 if unplaced else 0.0
    steps = missing = thin = 0.0
    for index in range(len(columns)):
        column, value = columns[index], row[index]
        reason = ANSWERED
        if math.isnan(value):
            missing += column.relevance
            if column.absent < ENOUGH <= column.present and column.kind != PHASE:
                reason = MISSING_VALUE
        elif column.present < ENOUGH:
            forecast.novel = 1.0
            if state.novelty < ROUTINE and column.kind != PHASE:
                reason = UNSEEN_COLUMN
        elif column.kind == CATEGORY:
            entry = find_level(levels, value, False)
            weight = 0.0 if entry < 0 else levels[entry].weight
            trust = weight / (weight + column.shrinkage)
            forecast.effects += trust * levels[entry].mean
            thin += 1.0 / (weight + column.shrinkage)
            if weight < ENOUGH and not is_routine(column.novelty, column.distinct):
                reason = UNSEEN_CATEGORY
        elif column.kind == NUMBER:
            span = column.high - column.low - (column.gap_high - column.gap_low)
            outside = max(column.low - value, value - column.high)
            inside = min(value - column.gap_low, column.gap_high - value)
            # A run of stray values is a move of the column, which the trackers follow.
            usual = column.novelty >= STRAYS or is_stray(column, column.last)
            stray = is_stray(column, value) and not usual
            if stray or max(outside, inside) > REACH * span:
                reason = OUT_OF_RANGE
            if column.step > 0.0 and column.present > 0.5 * state.held:
                steps = max(steps, abs(value - column.last) / column.step)
        if reason != ANSWERED and forecast.reason != UNSEEN_COLUMN:
            forecast.reason, forecast.culprit = reason, index
    return steps, missing, thin


@portable
def observe(
    columns: Records, levels: Records, row: Floats, residual: float, damping: float
) -> bool:
    """Add a row to the columns' statistics, and `residual` to its categories' means.

    Well-known categories take only the share `damping` of it, in case it is an outlier.
    Returns whether something has just become familiar, which the basis may lack.
    """
    news = False
    for index in range(len(columns)):
        column, value = columns[index], row[index]
        if math.isnan(value):
            column.absent += 1
            news |= column.absent == 4 * ENOUGH
            continue
        column.present += 1
        news |= column.present == 4 * ENOUGH
        rate = max(1.0 / column.present, 0.01)
        if column.kind == CATEGORY:
            level = levels[find_level(levels, value, True)]
            novel = 1.0 if level.weight < ENOUGH else 0.0
            column.novelty += max(2.0 / (column.present + 1), 0.01) * (novel - column.novelty)
            effect = level.mean * level.weight / (level.weight + column.shrinkage)
            taken = residual if level.weight < 2 * ENOUGH else damping * residual
            level.column, level.weight = index, min(level.weight + 1.0, MAX_WEIGHT)
            level.mean += (taken + effect - level.mean) / level.weight
            residual -= level.mean * level.weight / (level.weight + column.shrinkage) - effect
            continue
        if column.present == 1:
            column.low = column.high = column.gap_low = column.gap_high = value
        else:
            column.step += rate * (abs(value - column.last) - column.step)
        column.novelty += 0.01 * (is_stray(column, value) - column.novelty)
        column.last = value
        gap = column.gap_high - column.gap_low
        if value > column.high:
            if value - column.high > gap:
                column.gap_low, column.gap_high = column.high, value
            column.high = value
        elif value < column.low:
            if column.low - value > gap:
                column.gap_low, column.gap_high = value, column.low
            column.low = value
        elif column.gap_low < value < column.gap_high:
            if value - column.gap_low > column.gap_high - value:
                column.gap_high = value
            else:
                column.gap_low = value
    return news
