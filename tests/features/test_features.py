import itertools

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rekwire
from rekwire.features import Fourier, FunctionFeatures, OneHot, Polynomial, Rbf, Tiles

PLANE = rekwire.Task(spaces.Box(-1, 3, (2,), np.float64), spaces.Discrete(2, start=5), 11)
points = st.tuples(st.floats(-1, 3), st.floats(-1, 3)).map(np.array)


def second_block(features, point, stage=0):
    first, second = features(point, 6, stage).reshape(2, -1)
    assert not first.any()
    return second


@given(points)
def test_rbf(point):
    centers = np.array(list(itertools.product([0, 0.5, 1], repeat=2)))
    bumps = np.exp(-np.square((point + 1) / 4 - centers).sum(1) / (2 * 0.3**2))
    found = second_block(Rbf(PLANE, 3, 0.3), point)
    assert sorted(found) == pytest.approx(sorted([1, *bumps]))


@given(points, st.integers(0, 10))
def test_fourier_with_the_stage(point, stage):
    frequencies = np.array(list(itertools.product(range(3), repeat=3)))
    waves = np.cos(np.pi * frequencies @ [*(point + 1) / 4, stage / 10])
    found = second_block(Fourier(PLANE, 2, staged=True), point, stage)
    assert sorted(found) == pytest.approx(sorted(waves), abs=1e-9)


@given(points)
def test_polynomial(point):
    x, y = (point - 1) / 2
    found = second_block(Polynomial(PLANE, 2), point)
    assert found == pytest.approx([1, x, y, x * x, x * y, y * y], abs=1e-9)


@given(points)
def test_tiles_light_one_cell_of_each_tiling(point):
    found = second_block(Tiles(PLANE, 5, 4), point).reshape(4, 25)
    assert (np.count_nonzero(found, axis=1) == 1).all()
    assert np.linalg.norm(found) == pytest.approx(1)


def test_tiles_generalise_to_neighbours_only():
    tiles = Tiles(PLANE, 5, 8)
    near, far = (tiles([1, 1], 5) @ tiles(other, 5) for other in ([1.2, 1], [2.5, 1]))
    assert 0.5 < near < 1
    assert far == 0


def test_one_hot_gives_each_pair_its_own_feature():
    task = rekwire.Task(spaces.MultiDiscrete([2, 3], start=[10, -1]), spaces.Discrete(2, start=-1))
    cells = itertools.product((10, 11), (-1, 0, 1), (-1, 0))
    vectors = np.array([OneHot(task)([x, y], action) for x, y, action in cells])
    assert np.array_equal(vectors @ vectors.T, np.eye(12))


def test_unbounded_columns_keep_points_apart():
    task = rekwire.Task(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(1))
    vectors = np.array([Tiles(task, 8, 1)([x], 0) for x in (-5, -0.5, 0.5, 1e30)])
    assert np.array_equal(vectors @ vectors.T, np.eye(4))


def test_a_function_gets_observations_and_actions_in_their_own_form():
    features = FunctionFeatures(PLANE, lambda point, action, stage: [*point, action, stage], True)
    assert features([1, 2], 6, 3).tolist() == [1, 2, 6, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Rbf(PLANE, 10_000),
        lambda: Rbf(PLANE, bounds=([1, 1], [0, 0])),
        lambda: Fourier(rekwire.Task(spaces.Box(0, 1, (4000,)), spaces.Discrete(2))),
        lambda: OneHot(PLANE),
        lambda: FunctionFeatures(PLANE, "rbf"),
        lambda: FunctionFeatures(PLANE, lambda *_: [np.nan])([0, 0], 5),
    ],
)
def test_bad_maps_are_refused(make):
    with pytest.raises(rekwire.RekwireError):
        make()


@pytest.mark.parametrize("cls", [Rbf, Fourier, Polynomial, Tiles])
def test_save_and_load(cls, tmp_path):
    features = cls(PLANE, bounds=([0, 0], [1, 2]), staged=True)
    rekwire.save(features, tmp_path / "map")
    assert np.array_equal(rekwire.load(tmp_path / "map")([0.3, 1], 6, 4), features([0.3, 1], 6, 4))
