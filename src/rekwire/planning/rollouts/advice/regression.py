"""Ridge regression for a quantity that stops at its extremes, as a valve or a flag does."""

from typing import NamedTuple, Self

import numpy as np

from rekwire.core.arrays import Bools, Floats
from rekwire.models.continuous.forecaster import Posterior
from rekwire.planning.rollouts.advice import settings


class CensoredFit(NamedTuple):
    """A value at an extreme is no error for a forecast beyond it.

    On two values that is the squared hinge loss, so a threshold rule is fitted sharply, and a
    clipped forecast of a flag is its chance (Zhang 2004).
    """

    used: Bools  # of the regressors, the last of which is a 1
    weights: Floats  # for all of them
    posterior: Posterior
    unit: float
    ends: tuple[float, float]
    errors: Floats  # of each row, were it left out

    @classmethod
    def of(cls, x: Floats, y: Floats, used: Bools) -> Self:
        """By Newton's method, which refits to the rows that are not beyond their extreme."""
        low, high, unit = y.min(), y.max(), float(y.std()) or 1.0
        x, rows, fits = x[:, used], np.ones(len(y), bool), []
        for _ in range(settings.CENSORING_ROUNDS):
            posterior = Posterior.of(x[rows], (y[rows, None] - y.mean()) / unit, 0)
            weights = np.zeros(len(used))
            weights[used] = unit * posterior.weights[:, 0]
            weights[-1] += y.mean()
            fitted = x @ weights[used]
            kept = (1 - rows * posterior.doubt(x)[:, 0]).clip(0.01)
            errors = y - (y - (y - fitted) / kept).clip(low, high)
            fits.append(cls(used, weights, posterior, unit, (low, high), errors))
            inside = fitted.clip(low, high) != y
            if (inside == rows).all() or inside.sum() < 2:
                break
            rows = inside
        return min(fits, key=lambda fit: fit.loss)

    @classmethod
    def simplest(cls, x: Floats, y: Floats, choices: list[Bools]) -> Self:
        """With the first of these sets of regressors that no later one clearly beats."""
        best = cls.of(x, y, choices[0])
        for used in choices[1:]:
            if best.loss > settings.NEGLIGIBLE * y.var():
                fit = cls.of(x, y, used)
                best = fit if fit.loss < settings.RICHER * best.loss else best
        return best

    @property
    def loss(self) -> float:
        return float(np.mean(self.errors**2))

    def drawn(self, doubt: float, rng: np.random.Generator) -> Floats:
        """Weights that the data also allows."""
        weights = self.weights.copy()
        weights[self.used] += doubt * self.unit * deviation(self.posterior, rng)[:, 0]
        return weights


def deviation(posterior: Posterior, rng: np.random.Generator) -> Floats:
    """A draw from it, less its mean."""
    along = np.sqrt(posterior.variances) * rng.standard_normal(posterior.variances.shape)
    change: Floats = posterior.noise * (posterior.axes @ along)
    return change


def choices(sizes: list[int], *sets: tuple[int, ...]) -> list[Bools]:
    """Each set of blocks of these `sizes` as flags, with a last one for the constant."""
    blocks = np.repeat(np.arange(len(sizes)), sizes)
    return [np.append(np.isin(blocks, chosen), True) for chosen in sets]
