"""What a regressor says of rows."""

from typing import NamedTuple

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.regression.stream.layout import REASONS, Records


class Forecast(NamedTuple):
    """What a regressor makes of one row, whether it answers or not."""

    estimate: float  # the best guess: always a number, never a promise
    half_width: float  # of the interval that goes, or would have gone, with it
    reason: str | None  # why the row is declined, such as "unseen category: city"

    @property
    def known(self) -> bool:
        """Whether the row is answered."""
        return self.reason is None


class Forecasts(NamedTuple):
    """The forecasts for many rows. `reasons` holds "" for a row that is answered."""

    estimates: Floats
    half_widths: Floats
    reasons: Records

    @classmethod
    def blank(cls, size: int, reason: str = "") -> "Forecasts":
        """Return rows to be filled in."""
        return cls(np.full(size, np.nan), np.full(size, np.inf), np.full(size, reason, object))

    @property
    def known(self) -> Bools:
        """Which rows are answered."""
        return np.asarray(self.reasons == "", bool)

    def fill(self, rows: Bools | Ints | slice, part: "Forecasts") -> None:
        """Put the forecasts of `part` in these rows."""
        for whole, values in zip(self, part, strict=True):
            whole[rows] = values


def reason_text(reason: int, culprit: str) -> str:
    """Return the words for a code of `REASONS`, and the column to blame if there is one."""
    return f"{REASONS[reason]}: {culprit}" if culprit else REASONS[reason]
