import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rekwire
from rekwire.learners import KwikLr, Ridge, StrehlLittman

every_learner = pytest.mark.parametrize("cls", [Ridge, StrehlLittman, KwikLr])


def stream(seed, count, size=4, noise=0.05):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=size)
    inputs = rng.uniform(-1, 1, (count, size)) / size**0.5
    means = inputs @ truth / np.linalg.norm(truth)
    return inputs, means, means + rng.normal(0, noise, count)


@every_learner
@pytest.mark.parametrize("seed", range(3))
def test_predictions_are_accurate_and_passes_are_few(cls, seed):
    learner, passes = cls(4, epsilon=0.15, noise=0.05), 0
    for x, mean, y in zip(*stream(seed, 5000), strict=True):
        prediction = learner.predict_one(x)
        if prediction is None:
            passes += 1
            learner.learn_one(x, y)
        else:
            assert abs(prediction - mean) <= 0.15
    assert 4 <= passes <= min(1500, learner.pass_bound)


@every_learner
def test_an_unexplored_direction_stays_unknown(cls):
    learner = cls(2, noise=0.1)
    for _ in range(3000):
        learner.learn_one([0.6, 0.8], 0.5)
    assert learner.predict_one([0.6, 0.8]) == pytest.approx(0.5, abs=1e-3)
    assert learner.predict_one([0.8, -0.6]) is None
    assert learner.predict_one([600, 800]) is None


@given(st.integers(0, 1000), st.integers(1, 20), st.integers(0, 40))
def test_ridge_matches_the_closed_form(seed, size, count):
    inputs, _, labels = stream(seed, count + 1, size)
    inputs[inputs < -0.2 / size**0.5] = 0
    x, inputs, labels = inputs[0], inputs[1:], labels[1:]
    learner = Ridge(size, noise=0.5, norm=2, delta=0.1)
    for row in zip(inputs, labels, strict=True):
        learner.learn_one(*row)
    gram = np.eye(size) / 16 + inputs.T @ inputs
    weights = np.linalg.solve(gram, inputs.T @ labels)
    beta = 0.5 * np.sqrt(np.linalg.slogdet(16 * gram)[1] + 2 * np.log(10)) + 0.5
    width = beta * np.sqrt(x @ np.linalg.solve(gram, x))
    assert learner.weights == pytest.approx(weights)
    assert learner.interval_one(x) == pytest.approx((x @ weights - width, x @ weights + width))


def test_strehl_littman_predicts_by_least_squares():
    inputs, _, labels = stream(0, 2000, 6)
    learner = StrehlLittman(6, noise=0.05)
    for row in zip(inputs, labels, strict=True):
        learner.learn_one(*row)
    weights = np.linalg.lstsq(inputs, labels)[0]
    assert learner.predict_one(inputs[0]) == pytest.approx(inputs[0] @ weights, abs=1e-9)


def test_ridge_without_noise_needs_one_example_a_direction():
    learner = Ridge(3, noise=0)
    for x, y in zip(np.eye(3), (0.1, 0.2, 0.3), strict=True):
        assert learner.predict_one(x) is None
        learner.learn_one(x, y)
    assert learner.predict_one([0.5, 0.5, 0.5]) == pytest.approx(0.3)


@every_learner
def test_any_kind_of_vector_reads_the_same(cls):
    learner = cls(2, noise=0.01)
    for x in np.asfortranarray(np.tile([[1.0, 0], [0, 1]], (200, 1))):
        learner.learn_one(x, x[0] / 2)
    forms = [1, 0], np.array([1, 0]), np.float32([1, 0]), np.array([0.0, 1])[::-1]
    assert [learner.predict_one(x) for x in forms] == pytest.approx([0.5] * 4, abs=0.01)


@every_learner
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.array([np.nan, 0]), 0.0),
        (np.array([0, np.inf]), 0.0),
        (np.array([1e200, 0]), 0.0),
        (np.zeros(3), 0.0),
        (np.zeros((1, 2)), 0.0),
        (np.ones(2), np.nan),
        (np.ones(2), "1"),
    ],
)
def test_bad_examples_are_refused_and_change_nothing(cls, x, y):
    learner = cls(2)
    before = pickle.dumps(learner)
    with pytest.raises(rekwire.RekwireError):
        learner.learn_one(x, y)
    if y == 0:
        with pytest.raises(rekwire.RekwireError):
            learner.predict_one(x)
    assert pickle.dumps(learner) == before
