"""Finding where a plant changed, among the steps since a forecaster was fitted."""

import numpy as np

from rekwire.models.continuous import settings
from rekwire.models.continuous.alarm import ChangeTest
from rekwire.models.continuous.forecaster import Forecaster
from rekwire.models.continuous.steps import Trajectories


def first_changed_row(
    forecaster: Forecaster, steps: Trajectories, first: int, horizon: int
) -> int | None:
    """If the rows from `first` on refute the forecasts, the first of that episode among them."""
    if forecaster.width > settings.GAUSSIAN_WIDTH:
        return None  # errors with heavy tails, as a robot's, would pass for a change
    rows = np.arange(first, len(steps))[: settings.SAMPLE]
    forecast = forecaster.of_rows(steps, rows)
    test = ChangeTest(forecaster.tolerance, horizon, settings.RELEARN_DELTA)
    # Only where old steps abound can a change be told from a fit that never reached there.
    is_known = (forecast.support > 0.5) & (forecast.leverage <= forecaster.usual_leverage)
    errors = forecast.errors(steps.before[rows], steps.after[rows])[is_known]
    is_refuted = [test.update(error) is not None for error in errors]
    # A misfit in a passing state dies away, while a change lasts to the end.
    lasting = int(np.argmin([*is_refuted[::-1], False]))
    if lasting < max(settings.LASTING, settings.LASTING_SHARE * len(errors)):
        return None
    row = rows[is_known][-lasting]
    return int(max(row - steps.depths[row], first))
