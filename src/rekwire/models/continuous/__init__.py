"""Models of systems whose observations are real numbers."""

from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.linear_gaussian import LinearGaussian

__all__ = ["Dynamics", "LinearGaussian"]
