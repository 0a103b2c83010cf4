"""Kernels of the learners with exact labels and the grid. Loops give the same bits anywhere."""

import math

import numpy as np

from rekwire.core.arrays import Floats
from rekwire.core.jit import kernel


@kernel
def multiply(matrix: Floats, x: Floats) -> Floats:
    """matrix @ x."""
    product = np.empty(len(matrix))
    for row in range(len(matrix)):
        total = 0.0
        for column in range(len(x)):
            total += matrix[row, column] * x[column]
        product[row] = total
    return product


@kernel
def shadow(axes: Floats, centre: Floats, x: Floats) -> tuple[float, float]:
    """The middle and half-width of θ·x over the ellipsoid {centre + axesᵀu : |u| ≤ 1}."""
    middle, square = 0.0, 0.0
    along = multiply(axes, x)
    for index in range(len(x)):
        middle += centre[index] * x[index]
        square += along[index] * along[index]
    return middle, math.sqrt(square)


@kernel
def split(basis: Floats, x: Floats) -> tuple[Floats, Floats]:
    """`x` as coordinates along the orthonormal rows of `basis`, and the rest.

    It projects twice, since once leaves the rest far from orthogonal when it is small.
    """
    coordinates, rest = np.zeros(len(basis)), x.copy()
    for _ in range(2):
        along = multiply(basis, rest)
        for row in range(len(basis)):
            coordinates[row] += along[row]
            for column in range(len(x)):
                rest[column] -= along[row] * basis[row, column]
    return coordinates, rest
