"""Chooses, for one quantity, the simplest class of function that explains it."""

from dataclasses import replace

import numpy as np

from rekwire.core.arrays import Floats, Ints
from rekwire.models.continuous.functions import Function, monomials
from rekwire.models.continuous.gaussian_process import fit_process
from rekwire.models.continuous.tree import VALUE, fit_tree, leaf

SMOOTH_ROWS = 3000
MAX_TERMS = 20


def fit_function(
    x: Floats, y: Floats, rng: np.random.Generator, resolution: float = 0.0
) -> Function:
    """Fit a constant, an exact polynomial, a tree, or a Gaussian process with a tree for its jumps.

    Differences in `y` below `resolution` are rounding.
    """
    if y.std() <= max(resolution, 1e-12 * np.abs(y).max()):
        return Function(tree=leaf(y.mean()))
    if polynomial := _exact_polynomial(x, y, max(resolution, 1e-5 * y.std())):
        return polynomial
    values, counts = np.unique(y, return_counts=True)
    if len(y) < 20 or (counts.max() < 0.2 * len(y) and len(values) > 0.1 * len(y)):
        return _smooth_with_jumps(x, y, rng)
    # Repeated values suggest plateaus, which a smooth fit would ripple. Held-out rows decide.
    held = rng.random(len(y)) < 0.2
    if held.any() and y[~held].std() > 0:
        rivals = (fit_steps(x[~held], y[~held]), _smooth_with_jumps(x[~held], y[~held], rng))
        steps, smooth = (np.sqrt(np.abs(rival(x[held]) - y[held])).mean() for rival in rivals)
        if smooth < steps:
            return _with_jumps(replace(rivals[1], tree=leaf()), x, y)
    return fit_steps(x, y)


def fit_steps(x: Floats, y: Floats) -> Function:
    """Fit a function that is constant between jumps."""
    rough = Function(tree=fit_tree(x, y, 1e-3 * y.std(), smallest_leaf=8))
    return Function(tree=fit_tree(x, y, max(_deviation(y - rough(x)), 1e-3 * y.std())))


def fit_noise(x: Floats, misses: Floats) -> Function:
    """Fit the deviation of noise, which may differ by region, from a fit's errors."""
    # Square roots keep a few collisions from passing for constant turbulence.
    roots = np.sqrt(np.abs(misses))
    tree = fit_tree(x, roots, roots.std(), smallest_leaf=15)
    tree[:, VALUE] = np.square(tree[:, VALUE] / 0.822)  # the mean root of a standard normal's size
    return Function(tree=tree)


def _smooth_with_jumps(x: Floats, y: Floats, rng: np.random.Generator) -> Function:
    rows = rng.permutation(len(y))[:SMOOTH_ROWS]
    return _with_jumps(
        fit_process(x[rows], y[rows], rng) if y[rows].std() > 0 else Function(), x, y
    )


def _with_jumps(smooth: Function, x: Floats, y: Floats) -> Function:
    """Add a tree for what `smooth` leaves, ignoring noise and anything small."""
    misses = y - smooth(x)
    return replace(smooth, tree=fit_tree(x, misses, max(_deviation(misses), 0.02 * y.std())))


def _deviation(misses: Floats) -> float:
    """The standard deviation of normal noise, with up to a quarter of outliers set aside."""
    return float(np.quantile(np.abs(misses - np.median(misses)), 0.75) / 1.15)


def quadratic_terms(width: int) -> Ints:
    """The constant, then the linear terms, then the products."""
    return np.column_stack(np.triu_indices(width + 1)).astype(np.int64) - 1


def _exact_polynomial(x: Floats, y: Floats, tolerance: float) -> Function | None:
    """Find a few quadratic terms that leave no error, as much of physics and most costs do."""
    terms = quadratic_terms(x.shape[1])
    rows = slice(None, None, len(y) // 200 + 1)
    design, left = monomials(x[rows], terms), y[rows].copy()
    floor = 1e-10 * np.square(design).sum(axis=0) + 1e-300
    preference = np.where(terms[:, 0] < 0, 4.0, 1.0)
    chosen: list[int] = []
    while left.std() > tolerance:
        norms = np.square(design).sum(axis=0)
        gains = np.where(
            norms > floor, preference * (left @ design) ** 2 / np.maximum(norms, floor), 0
        )
        if len(chosen) >= min(MAX_TERMS, len(left) // 2) or not gains.any():
            return None
        chosen.append(int(gains.argmax()) if chosen else 0)
        direction = design[:, chosen[-1]] / np.sqrt(norms[chosen[-1]])
        left -= direction * (direction @ left)
        design -= np.outer(direction, direction @ design)
    design = monomials(x, terms[chosen])
    coefficients = np.linalg.lstsq(design, y)[0].astype(np.float64)
    return (
        Function(terms[chosen], coefficients)
        if chosen and np.std(design @ coefficients - y) <= 2 * tolerance
        else None
    )
