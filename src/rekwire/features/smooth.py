"""Smooth bases: Gaussians, cosines and polynomials."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rekwire.core import checks, jit
from rekwire.core.arrays import Floats, Ints
from rekwire.features.base import MAX_FEATURES
from rekwire.features.scaled import ScaledMap


@jit.part
class _Gaussians(NamedTuple):
    centers: int
    sharpness: float

    def evaluate(self, point: Floats, out: Floats) -> None:
        # A Gaussian on a grid is a product over the columns, which saves most exponentials.
        out[0] = out[1] = 1.0
        size = 1
        for column in range(len(point)):
            for center in range(self.centers - 1, -1, -1):
                height = math.exp(
                    -self.sharpness * (point[column] * (self.centers - 1) - center) ** 2
                )
                for k in range(size):
                    out[1 + center * size + k] = height * out[1 + k]
            size *= self.centers


class Rbf(ScaledMap):
    """For each action, a constant and a grid of Gaussians with `centers` along each column.

    `width` is their standard deviation as a share of a column's range; by default, their spacing.
    """

    def __init__(
        self,
        env: Any,
        centers: int = 4,
        width: float | None = None,
        *,
        bounds: Any = None,
        staged: bool = False,
    ) -> None:
        super().__init__(env, bounds, staged)
        self.centers = checks.whole("centers", centers, 2, MAX_FEATURES)
        self.width = None if width is None else checks.positive("width", width)
        self._reserve(1 + self._power(self.centers), "Use fewer centers, or Fourier with terms=.")
        spacings = 1.0 if self.width is None else self.width * (self.centers - 1)
        self._use(_Gaussians(self.centers, 0.5 / min(max(spacings, 1e-9), 1e9) ** 2))


@jit.part
class _Cosines(NamedTuple):
    steps: Ints
    waves: Any  # scratch: exp(iπ·c·x) for each term, and then for each column

    def evaluate(self, point: Floats, out: Floats) -> None:
        size, waves = len(out), self.waves
        for column in range(len(point)):
            angle = math.pi * point[column]
            waves[size + column] = complex(math.cos(angle), math.sin(angle))
        waves[0] = out[0] = 1.0
        for term in range(1, size):
            waves[term] = waves[self.steps[term, 0]] * waves[size + self.steps[term, 1]]
            out[term] = waves[term].real


class Fourier(ScaledMap):
    """For each action, cos(π·c·x) for every c with whole entries from 0 to `order`.

    `terms` keeps only that many, lowest frequencies first, which makes many columns affordable.
    """

    def __init__(
        self,
        env: Any,
        order: int = 3,
        terms: int | None = None,
        *,
        bounds: Any = None,
        staged: bool = False,
    ) -> None:
        super().__init__(env, bounds, staged)
        self.order = checks.whole("order", order, 1, MAX_FEATURES)
        self.terms = None if terms is None else checks.whole("terms", terms)
        size = self._power(self.order + 1)
        size = min(size, self.terms or size)
        self._reserve(size, "Lower the order, or pass terms=.")
        steps = _steps(self.columns, self.order, size)
        self._use(_Cosines(steps, np.zeros(size + self.columns, np.complex128)))


@jit.part
class _Monomials(NamedTuple):
    steps: Ints

    def evaluate(self, point: Floats, out: Floats) -> None:
        out[0] = 1.0
        for term in range(1, len(out)):
            out[term] = out[self.steps[term, 0]] * (2 * point[self.steps[term, 1]] - 1)


class Polynomial(ScaledMap):
    """For each action, every product of up to `degree` columns, each scaled to [−1, 1]."""

    def __init__(
        self, env: Any, degree: int = 2, *, bounds: Any = None, staged: bool = False
    ) -> None:
        super().__init__(env, bounds, staged)
        self.degree = checks.whole("degree", degree, 0, 100)
        size = math.comb(self.columns + self.degree, self.degree)
        self._reserve(size, "Lower the degree.")
        self._use(_Monomials(_steps(self.columns, self.degree, size)))


def _steps(columns: int, highest: int, count: int) -> Ints:
    """The first `count` vectors of exponents up to `highest`, by rising total.

    Each is given as an earlier vector and the column in which it is one higher.
    """
    terms = [(0, 0, 0)]  # the earlier vector, the column, and the exponent reached there

    def successors() -> Iterator[tuple[int, int, int]]:
        for index, (_, last, exponent) in enumerate(terms):
            if exponent < highest:
                yield index, last, exponent + 1
            yield from ((index, column, 1) for column in range(last + 1, columns))

    for term in itertools.islice(successors(), count - 1):
        terms.append(term)
    return np.array(terms, np.int64)[:, :2].copy()
