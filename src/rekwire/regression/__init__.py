"""Regression that says "I don't know", on raw data."""

from rekwire.regression.regressor import Forecast, KwikRegressor
from rekwire.regression.surrogates import Surrogate, surrogate

__all__ = ["Forecast", "KwikRegressor", "Surrogate", "surrogate"]
