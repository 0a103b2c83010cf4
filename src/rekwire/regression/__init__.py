"""Regression that says "I don't know", on raw data."""

from rekwire.regression.forecasts import Forecast, Forecasts
from rekwire.regression.regressor import KwikRegressor
from rekwire.regression.surrogates.wrapper import Surrogate, surrogate

__all__ = ["Forecast", "Forecasts", "KwikRegressor", "Surrogate", "surrogate"]
