"""`KwikRegressor`'s scoring as a scikit-learn regressor. It needs the extra `rekwire[sklearn]`."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from rekwire.core.arrays import Bools, Floats
from rekwire.regression.columns import read_frame, read_targets
from rekwire.regression.forecasts import Forecasts
from rekwire.regression.scoring.reservoir import TARGET, Reservoir
from rekwire.regression.scoring.scorer import Scorer
from rekwire.regression.stream.calibration import new_calibration
from rekwire.regression.stream.encoding import Column


class SklearnRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Regression with calibrated intervals, that says which rows it knows.

    `predict` always gives the best guess, and `known` says where that is an answer. The
    intervals hold at the rate `confidence` for known rows that are drawn like the training
    rows. X may hold numbers, text, categories, dates and missing values.

    Parameters
    ----------
    tolerance : float or None
        The widest half width of an interval that counts as known.
    confidence : float
        The share of known rows that fall inside their intervals.
    shuffle : bool
        Whether the order of the rows means nothing. Otherwise it is taken for time, unless
        they are sorted by target, and the rows to predict are those that come next, in order.
    random_state : int, RandomState or None
        Has no effect: the same rows give the same fit.
    """

    def __init__(
        self,
        tolerance: float | None = None,
        confidence: float = 0.95,
        shuffle: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.tolerance = tolerance
        self.confidence = confidence
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn these rows afresh."""
        self._learn(X, y, afresh=True).model_.prepare()
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn these rows after those so far. The fitting waits for the next prediction."""
        return self._learn(X, y, afresh=not hasattr(self, "model_"))

    def predict(self, X: Any) -> Floats:
        """Return the best guess for each row, known or not."""
        return self._forecast(X).estimates

    def known(self, X: Any) -> Bools:
        """Return which rows the model answers."""
        return self._forecast(X).known

    def predict_interval(self, X: Any) -> Floats:
        """Return (low, high) for each row: (-inf, inf) for one that is not known."""
        forecasts = self._forecast(X)
        widths = np.where(forecasts.known, forecasts.half_widths, np.inf)
        return np.column_stack([forecasts.estimates - widths, forecasts.estimates + widths])

    def explain(self, X: Any) -> list[str | None]:
        """Return why each row is declined, or None for one that is known."""
        return [reason or None for reason in self._forecast(X).reasons]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _learn(self, X: Any, y: Any, afresh: bool) -> Self:
        new_calibration(self.confidence, self.tolerance)  # refuses bad settings
        if y is None:
            raise ValueError("KwikRegressor requires y to be passed, but the target y is None.")
        y = column_or_1d(check_array(y, ensure_2d=False, input_name="y"), warn=True)
        model = Scorer(Reservoir(), self.confidence, self.tolerance) if afresh else self.model_
        columns, size = self._columns(X, model, afresh, scoring=False)
        model.sample.add(columns, read_targets(y, size))
        model.sample.fitted = 0
        self.model_: Scorer = model
        return self

    def _forecast(self, X: Any) -> Forecasts:
        check_is_fitted(self)
        columns, size = self._columns(X, self.model_, False, scoring=True)
        steps = np.diff(self.model_.sample.cells()[TARGET])
        is_series = not self.shuffle and (steps > 0).any() and (steps < 0).any()
        return self.model_.predict(columns, size, np.arange(1.0, size + 1) if is_series else None)

    def _columns(
        self, X: Any, model: Scorer, afresh: bool, scoring: bool
    ) -> tuple[list[Column], int]:
        is_frame = hasattr(X, "columns")
        if not is_frame:
            # NumPy would turn the numbers of a list that also holds text into text.
            X = np.array(X, object) if isinstance(X, list) else X
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        names = getattr(self, "feature_names_in_", None)
        if scoring and is_frame and names is not None and set(names) <= set(X.columns):
            X = X[list(names)]
        validate_data(self, X, reset=afresh, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        if not is_frame:
            X = dict(zip(names, X.T, strict=True))
        elif hasattr(X, "set_axis"):
            X = X.set_axis(names, axis=1)
        return read_frame(X, model.sample.keys, () if scoring else None)


KwikRegressor = SklearnRegressor
KwikRegressor.__name__ = "KwikRegressor"  # pipelines name their steps after it
