"""The records that hold a regressor's state, shared by its compiled and NumPy parts.

One record crosses into compiled code as one argument, which keeps a call cheap.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Records = NDArray[Any]
Record = Any

RECENT = 1024  # The newest rows are all remembered,
MEMORY = 4096  # and a uniform sample of the older ones fills the rest.
NEIGHBOURS = 2048  # How many remembered rows the neighbour search covers,
AXES = 8  # and in how many columns.
NEAREST = 8
LANES = 64
MAX_COLUMNS = 1024
MAX_TERMS = 320
LEVELS = 16384
FIRST_FIT = 8  # Before this many rows, the estimate is their mean.
ENOUGH = 3  # Rows that make a category, a column or its absence familiar.

NUMBER, CATEGORY, PHASE = 0, 1, 2
ONE, RAMP, TENT, EQUALS, ABSENT = 0, 1, 2, 3, 4

# Three small regressions follow the stream closely; see `forecasting.py`.
DRIFT, BLEND, SCALE = 0, 1, 2
TRACKED = 12
PRIOR_PRECISION = (10.0, 10.0, 33.0)

(
    ANSWERED,
    TOO_FEW_ROWS,
    OUT_OF_RANGE,
    UNSEEN_CATEGORY,
    UNSEEN_COLUMN,
    MISSING_VALUE,
    UNFAMILIAR,
    TOO_WIDE,
) = range(8)
REASONS = (
    "",
    "too few rows",
    "out of range",
    "unseen category",
    "unseen column",
    "missing value",
    "unfamiliar combination",
    "wider than tolerance",
)


def record(floats: str, integers: str = "", **arrays: tuple[Any, ...]) -> np.dtype[Any]:
    """Return a dtype with these scalar fields, and (type, shape) array fields."""
    fields: list[Any] = [(name, "f8") for name in floats.split()]
    fields += [(name, "i8") for name in integers.split()]
    fields += [(name, *form) for name, form in arrays.items()]
    return np.dtype(fields, align=True)


# low, high: the range seen, apart from one empty stretch from gap_low to gap_high.
# last, step: the latest value and the usual distance between consecutive ones.
# novelty: the recent share of rows with an unfamiliar category, or a stray number.
# shrinkage: rows at which a category's own mean gets half the weight.
# bulk_low, bulk_high, distinct: what the remembered rows showed at the last refit.
COLUMN = record(
    "low high gap_low gap_high last step novelty shrinkage relevance bulk_low bulk_high",
    "kind present absent distinct",
)
# A function of one column, as `(form(value; a, b, c) - mean) * gain`.
FACTOR = record("a b c mean gain", "column form")
# A category: the mean residual of its rows, and how many rows that rests on.
LEVEL = record("mean weight", "key column")

STATE = record(
    # Running means of absolute errors, and of the things that warn of them.
    "error_last error_fast error_slow error_long error_base "
    "usual_distance usual_leverage usual_jump usual_size novelty alarm "
    # The recent past of the target, and of the basis regression's residual.
    "y_low y_high y_last y_before "
    "residual_last residual_before residual_fast residual_slow "
    "noise neighbour_error credit",
    "rows held next_refit alarm_start change wants_refit n_fixed n_spread",
    spread_weights=("f8", (TRACKED,)),
    spread_terms=("i8", (TRACKED,)),
    drift_terms=("i8", (TRACKED,)),
    trackers=("f8", (3, TRACKED, TRACKED + 1)),
    axis_columns=("i8", (AXES,)),
    axis_centres=("f8", (AXES,)),
    axis_gains=("f8", (AXES,)),
    points=("f4", (AXES, NEIGHBOURS)),
    residuals=("f8", (NEIGHBOURS,)),
    targets=("f8", (MEMORY,)),
)

# What a prediction works out, kept so that learning the same row need not repeat it.
FORECAST = record(
    "estimate half_width scale exponent base effects leverage distance novel",
    "reason culprit",
    features=("f8", (MAX_TERMS,)),
    scratch=("f8", (MAX_TERMS + 1,)),
    inputs=("f8", (3, TRACKED)),
    point=("f4", (AXES,)),
    distances=("f4", (NEIGHBOURS,)),
    lanes=("i4", (LANES,)),
    nearest=("i8", (NEAREST,)),
)
RESULT = record("estimate half_width", "reason culprit")
