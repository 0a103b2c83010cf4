"""Chooses, for one quantity, the simplest class of function that explains it."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.models.continuous.functions import Function, bumps, monomials
from rekwire.models.continuous.gaussian_process import fit_process, spread_out
from rekwire.models.continuous.tree import fit_tree, leaf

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
    return _with_jumps(Function(), x, y, floor=1e-3)


def fit_noise(x: Floats, misses: Floats) -> Function:
    """Fit the deviation of noise, which may differ by region, from a fit's errors."""
    return Function(tree=fit_tree(x, 1.25 * np.abs(misses), 1.5 * misses.std(), smallest_leaf=20))


def _smooth_with_jumps(x: Floats, y: Floats, rng: np.random.Generator) -> Function:
    rows = rng.permutation(len(y))[:SMOOTH_ROWS]
    return _with_jumps(
        fit_process(x[rows], y[rows], rng) if y[rows].std() > 0 else Function(), x, y
    )


def _with_jumps(smooth: Function, x: Floats, y: Floats, floor: float = 0.02) -> Function:
    """Add a tree for what `smooth` leaves, ignoring noise and anything under `floor` deviations."""
    misses = y - smooth(x)
    noise = 1.48 * np.median(np.abs(misses - np.median(misses))) if len(smooth.terms) else 0.0
    return replace(smooth, tree=fit_tree(x, misses, max(noise, floor * y.std(), 1e-300)))


def _quadratic_terms(width: int) -> Ints:
    """The constant, then the linear terms, then the products."""
    return np.column_stack(np.triu_indices(width + 1)).astype(np.int64) - 1


def _exact_polynomial(x: Floats, y: Floats, tolerance: float) -> Function | None:
    """Find a few quadratic terms that leave no error, as much of physics and most costs do."""
    terms = _quadratic_terms(x.shape[1])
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
    coefficients = np.linalg.lstsq(design, y)[0]
    return (
        Function(terms[chosen], coefficients)
        if chosen and np.std(design @ coefficients - y) <= 2 * tolerance
        else None
    )


def fit_chance(x: Floats, happened: Bools, columns: Ints, rng: np.random.Generator) -> Function:
    """Fit the chance of a rare event from as little as one example, using only `columns`.

    Logistic regression on quadratic terms and on bumps at the examples. A prior that favours few
    terms finds a plain threshold where there is one; a tree covers what is left.
    """
    if happened.all() or not happened.any():
        return Function(tree=leaf(happened.mean()))
    terms = np.append(columns, -1)[_quadratic_terms(len(columns))]
    if len(columns) > 12:
        terms = terms[(terms[:, 0] < 0) | (terms[:, 0] == terms[:, 1])]
    sharpness = np.zeros(x.shape[1])
    sharpness[columns] = 1.0
    examples = x[happened]
    centres = examples[spread_out(examples * sharpness, 32)[0]]
    # Ordinary rows say little: keep those just before an event, and a weighted sample of the rest.
    close = happened | np.roll(happened, -1) | np.roll(happened, -2)
    share = np.where(close, 1.0, min(1.0, SMOOTH_ROWS / len(x)))
    rows = rng.random(len(x)) < share
    design = np.column_stack([monomials(x[rows], terms), bumps(x[rows], centres, sharpness)])
    scales = np.where(terms[:, 0] < 0, 1.0, np.where(terms[:, 0] == terms[:, 1], 0.8, 0.6))
    scales = np.concatenate([[5.0], scales[1:], np.full(len(centres), 0.4)])
    weights = _sparse_logistic(design * scales, happened[rows], 1 / share[rows]) * scales
    used, raised = np.flatnonzero(weights[: len(terms)]), np.flatnonzero(weights[len(terms) :])
    smooth = Function(
        terms[used],
        weights[used],
        sharpness,
        centres[raised],
        weights[len(terms) + raised],
        logistic=True,
    )
    return replace(smooth, tree=fit_tree(x, happened - smooth(x), 0.1), limits=(0.0, 1.0))


def _sparse_logistic(design: Floats, happened: Bools, counts: Floats) -> Floats:
    """Newton's method, with a ridge penalty reweighted to act like a light lasso."""
    signs = np.where(happened, 1.0, -1.0)
    weights = np.zeros(design.shape[1])
    penalty = np.full(len(weights), 1e-2)

    def loss(w: Floats) -> float:
        return float(counts @ np.logaddexp(0, -signs * (design @ w)) + penalty @ w**2 / 2)

    for iteration in range(30):
        if iteration >= 8:
            penalty = 0.01 / (np.abs(weights) + 1e-3)
        wrong = expit(-signs * (design @ weights))
        curvature = counts * wrong * (1 - wrong)
        live = design[curvature > 1e-7] * np.sqrt(curvature[curvature > 1e-7, None])
        gradient = penalty * weights - design.T @ (counts * signs * wrong)
        step = np.linalg.solve(live.T @ live + np.diag(penalty), gradient)
        before = loss(weights)
        for _ in range(10):
            if loss(weights - step) <= before:
                weights = weights - step
                break
            step /= 2
    return np.where(np.abs(weights) > 0.02, weights, 0.0)
