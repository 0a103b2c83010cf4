"""SOAP (Vyas and others 2024): Adam along the principal axes of each matrix's gradients.

A small network needs far fewer of its updates than of Adam's, for the same fit.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rekwire.core import trees
from rekwire.stats.mlp import Array

_WIDEST = 160  # side of a matrix that has axes; more would cost more than they gain
_EVERY, _KEPT = 40, 0.8  # updates between realignments, and the share of the scatter that stays


class Axes(NamedTuple):
    """Of one side of a matrix."""

    scatter: Array
    basis: Array


class Momentum(NamedTuple):
    """The moments of one array's gradient, along its axes."""

    first: Array
    second: Array
    rows: Axes | None
    columns: Axes | None

    def along_axes(self, x: Array) -> Array:
        x = x if self.rows is None else self.rows.basis.mT @ x
        return x if self.columns is None else x @ self.columns.basis

    def from_axes(self, x: Array) -> Array:
        x = x if self.rows is None else self.rows.basis @ x
        return x if self.columns is None else x @ self.columns.basis.mT


class Optimiser(NamedTuple):
    updates: Array
    momenta: list[Momentum]


def new_optimiser(weights: Any) -> Optimiser:
    """For a tree of arrays. Those of three dimensions are stacks of matrices."""

    def axes(array: Array, side: int) -> Axes | None:
        if array.ndim < 2 or min(array.shape[-2:]) == 1 or array.shape[side] > _WIDEST:
            return None
        basis = np.tile(np.eye(array.shape[side], dtype=np.float32), (*array.shape[:-2], 1, 1))
        return Axes(0 * basis, basis)

    momenta = [Momentum(0 * w, 0 * w, axes(w, -2), axes(w, -1)) for w in trees.leaves(weights)]
    return Optimiser(np.zeros((), np.int32), momenta)


def descend(
    weights: Any, gradient: Any, optimiser: Optimiser, rate: Array, decay: Array,
    betas: tuple[float, float], limit: float,
) -> tuple[Any, Optimiser]:  # fmt: skip
    """One update. `betas` are Adam's, and `limit` caps the gradient's norm."""
    (arrays, tree), slopes = jax.tree.flatten(weights), jax.tree.leaves(gradient)
    shrink = jnp.minimum(1, limit * jax.lax.rsqrt(sum((g * g).sum() for g in slopes) + 1e-20))
    updates, moved, momenta = optimiser.updates + 1, [], []
    gain = jnp.sqrt(1 - betas[1] ** updates) / (1 - betas[0] ** updates)
    for array, slope, old in zip(arrays, slopes, optimiser.momenta, strict=True):
        turned = shrink * old.along_axes(slope)
        first = turned + betas[0] * (old.first - turned)
        second = turned**2 + betas[1] * (old.second - turned**2)
        step = old.from_axes(first * jax.lax.rsqrt(second + 1e-16))
        moved.append(array - rate * (gain * step + decay * array))
        momenta.append(old._replace(first=first, second=second))
    return jax.tree.unflatten(tree, moved), Optimiser(updates, momenta)


def realigned(optimiser: Optimiser) -> Optimiser:
    """Follow the axes by a step of the power method, if one is due. Call it between updates.

    It runs in NumPy, since JAX's batched factorisations can deadlock on few cores.
    """

    def followed(axes: Axes | None, slope: Array) -> Axes | None:
        if axes is None:
            return None
        scatter = _KEPT * axes.scatter + slope @ slope.mT / ((slope**2).sum() + 1e-30)
        return Axes(scatter, np.linalg.qr(scatter @ axes.basis + 1e-6 * axes.basis).Q)

    def turned(old: Momentum) -> Momentum:
        if old.rows is None and old.columns is None:
            return old
        slope = old.from_axes(old.first)
        new = old._replace(rows=followed(old.rows, slope), columns=followed(old.columns, slope.mT))
        return new._replace(first=new.along_axes(slope))

    if int(optimiser.updates) % _EVERY and int(optimiser.updates) > _EVERY:
        return optimiser
    return optimiser._replace(momenta=list(map(turned, trees.to_numpy(optimiser.momenta))))
