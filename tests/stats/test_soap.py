import numpy as np
import optax
import pytest

from rekwire.core.xla import compiled
from rekwire.stats import soap


@compiled
def descend(weights, gradient, optimiser):
    return soap.descend(weights, gradient, optimiser, 0.03, 0.0, (0.9, 0.99), 1e9)


def test_it_is_adam_along_the_axes_that_the_gradients_have():
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, n))).Q for n in (3, 4))
    sizes = np.outer([100, 10, 1], [1000, 100, 10, 1])
    weights = np.zeros((3, 4), np.float32)
    optimiser = soap.new_optimiser(weights)
    for _ in range(400):
        gradient = np.float32(left @ (sizes * rng.normal(size=(3, 4))) @ right.T)
        optimiser = soap.realigned(descend(weights, gradient, optimiser)[1])
    rows, columns = (np.asarray(axes.basis) for axes in optimiser.momenta[0][2:])
    assert abs(rows.T @ left).diagonal() == pytest.approx(1, abs=0.02)
    assert abs(columns.T @ right).diagonal() == pytest.approx(1, abs=0.02)

    rested = optimiser.momenta[0]._replace(first=weights, second=weights)
    optimiser, adam = soap.Optimiser(0, [rested]), optax.adam(0.03, b2=0.99)
    state, expected = adam.init(weights), weights
    for gradient in rng.normal(size=(3, 3, 4)).astype(np.float32):
        weights, optimiser = descend(weights, gradient, optimiser)
        step, state = adam.update(rows.T @ gradient @ columns, state)
        expected = expected + rows @ np.asarray(step) @ columns.T
    assert np.asarray(weights) == pytest.approx(expected, abs=1e-5)
