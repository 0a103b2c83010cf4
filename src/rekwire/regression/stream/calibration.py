"""Online calibration: how many error scales wide an interval must be.

The width is a conformal quantile of the latest scores, |error| / scale, times a
margin that grows exponentially with the debt: the misses in excess of the rate allowed.
This is quantile tracking with an integrator (Angelopoulos, Candès and Tibshirani 2023).
Each miss in excess widens every later interval, so the debt stays bounded on any stream
whose scores are, and the rate of misses tends to the rate allowed or less.
"""

import math
from typing import Any

import numpy as np

from rekwire.core import checks
from rekwire.core.errors import BadValueError
from rekwire.core.jit import kernel, portable
from rekwire.core.saveable import State, saved_array
from rekwire.regression.stream.layout import Record, Records, record

WINDOW = 1024
MAX_CONFIDENCE = 0.999
AIM = 0.92  # Aiming at a little under the allowed rate keeps finite streams within it.
GROWTH = 0.05
DEBTS = (-8.0, 1000.0)
_MISSES = ("debt", "answer_debt", "credit")

CALIBRATION = record(
    "allowed tolerance debt answer_debt credit",
    "count",
    arrivals=("f8", (WINDOW,)),
    ordered=("f8", (WINDOW,)),
)


def new_calibration(confidence: float, tolerance: float | None) -> Records:
    """Return one calibration record that has seen no error yet."""
    if checks.probability("confidence", confidence) > MAX_CONFIDENCE:
        raise BadValueError(f"confidence is {confidence}; the limit is {MAX_CONFIDENCE}.")
    calibration = np.zeros(1, CALIBRATION)
    calibration["allowed"] = 1.0 - confidence
    calibration["tolerance"] = (
        math.inf if tolerance is None else checks.positive("tolerance", tolerance)
    )
    calibration["credit"] = -0.9  # The rows before the first interval can just earn it back.
    return calibration


def state_of(calibration: Records) -> dict[str, Any]:
    """Return the latest scores, oldest first, and the misses in excess."""
    own, count = calibration[0], int(calibration["count"][0])
    scores = own["arrivals"][np.arange(max(count - WINDOW, 0), count) % WINDOW]
    return {"scores": scores, "misses": np.array([own[field] for field in _MISSES])}


def restored(blank: Records, state: State) -> Records:
    """Return a copy of a new calibration that has taken over what `state_of` returned."""
    own = (calibration := blank.copy())[0]
    scores = saved_array("scores", state["scores"], float, (None,), (0.0, 1e100))[-WINDOW:]
    own["arrivals"][: len(scores)], own["ordered"][: len(scores)] = scores, np.sort(scores)
    own["count"] = len(scores)
    misses = saved_array("misses", state["misses"], float, (len(_MISSES),), DEBTS)
    for field, value in zip(_MISSES, misses, strict=True):
        own[field] = value
    return calibration


@portable
def plain_width(calibration: Record, scale: float) -> float:
    """Return the half width that is calibrated over all rows, whatever the tolerance."""
    size = min(calibration.count, WINDOW)
    if (size + 1) * calibration.allowed < 1.0 - 1e-9:
        return math.inf
    rank = min(size, math.ceil((size + 1) * (1.0 - AIM * calibration.allowed)))
    # The floor lets the debt widen intervals even when most errors have been exactly zero.
    quantile: float = max(calibration.ordered[rank - 1], 1e-3)
    return scale * quantile * math.exp(GROWTH * calibration.debt)


@portable
def half_width(calibration: Record, scale: float) -> float:
    """Return the half width for a row of this error scale: infinite at first.

    A tolerance picks the rows that look easiest, and some only look so. The rows that
    it lets through therefore carry a debt of their own.
    """
    margin = math.exp(GROWTH * max(calibration.answer_debt, 0.0))
    return plain_width(calibration, scale) * margin


@portable
def within_tolerance(calibration: Record, width: float) -> bool:
    """Return whether a row with this half width may be answered.

    Narrow intervals can be flukes, so such rows must also have kept the tolerance lately,
    and for longer the closer this one comes to it.
    """
    closeness = width / calibration.tolerance
    return bool(closeness <= 1.0 and calibration.credit >= max(0.0, 25.0 * (closeness - 0.88)))


@portable
def calibrate(calibration: Record, error: float, scale: float) -> None:
    """Account for the absolute error made on a row of this scale, in place."""
    aim = AIM * calibration.allowed
    plain = plain_width(calibration, scale)
    width = half_width(calibration, scale)
    if plain < math.inf:
        debt = calibration.debt + (1.0 if error > plain else 0.0) - aim
        calibration.debt = min(max(debt, DEBTS[0]), DEBTS[1])
    tolerance = calibration.tolerance
    if plain <= tolerance < math.inf:
        # Rows that the margin alone held back count less, but can show it is not needed.
        share = 1.0 if within_tolerance(calibration, width) else 0.25
        debt = calibration.answer_debt + share * ((1.0 if error > width else 0.0) - aim)
        calibration.answer_debt = min(max(debt, -4.0), 1000.0)
    if width <= tolerance or width == math.inf:
        credit = calibration.credit + calibration.allowed - (1.0 if error > tolerance else 0.0)
        calibration.credit = min(max(credit, -1.5 if width == math.inf else -3.0), 5.0)
    _replace_oldest(calibration, min(error / scale, 1e100))


@kernel
def judge(calibration: Records, scale: float) -> tuple[float, bool]:
    """Return the half width for a row of this scale, and whether it may be answered."""
    width = half_width(calibration[0], scale)
    return width, width < math.inf and within_tolerance(calibration[0], width)


@kernel
def account(calibration: Records, error: float, scale: float) -> None:
    """`calibrate`, for Python to call."""
    calibrate(calibration[0], error, scale)


@portable(checked=False)
def _replace_oldest(calibration: Record, score: float) -> None:
    ordered = calibration.ordered
    slot = calibration.count % WINDOW
    hole = slot
    if calibration.count >= WINDOW:
        hole, end = 0, WINDOW - 1
        while hole < end:
            middle = (hole + end) // 2
            if ordered[middle] < calibration.arrivals[slot]:
                hole = middle + 1
            else:
                end = middle
        while hole < WINDOW - 1 and ordered[hole + 1] < score:
            ordered[hole] = ordered[hole + 1]
            hole += 1
    while hole > 0 and ordered[hole - 1] > score:
        ordered[hole] = ordered[hole - 1]
        hole -= 1
    ordered[hole] = score
    calibration.arrivals[slot] = score
    calibration.count += 1
