import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")
from regression_data import shops, wandering
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from rekwire.compat.sklearn import KwikRegressor


def test_scikit_learns_checks_pass():
    check_estimator(KwikRegressor(), on_skip=None)


def test_it_works_in_a_pipeline():
    model = make_pipeline(StandardScaler(), KwikRegressor())
    assert cross_val_score(model, *load_diabetes(return_X_y=True)).mean() > 0.44


def test_a_pipeline_names_its_step_kwikregressor():
    model = make_pipeline(KwikRegressor()).set_params(kwikregressor__tolerance=2.0)
    assert pickle.loads(pickle.dumps(model))[0].tolerance == 2.0


def test_a_far_row_gets_a_finite_guess_and_is_not_known():
    x = np.random.default_rng(0).integers(0, 50, (300, 2))
    x[-1] = 10**9
    y = x[:, 0] % 1000 + x[:, 1] % 1000
    assert np.isfinite(cross_val_score(KwikRegressor(), x, y)).all()
    model = KwikRegressor().fit(x[:-2], y[:-2])
    assert model.predict(x[-2:]).dtype == float
    assert model.known(x[-2:]).tolist() == [True, False]
    assert model.explain(x[-2:]) == [None, "out of range: x1"]
    assert model.predict_interval(x[-1:]).tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize("shuffle", [True, False])
def test_intervals_hold_on_new_rows_after_training_on_sorted_ones(shuffle):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 3))
    y = x[:, 0] ** 2 + x[:, 1] + rng.normal(size=4000)
    order = np.argsort(y[:2000])
    model = KwikRegressor(shuffle=shuffle).fit(x[order], y[order])
    low, high = model.predict_interval(x[2000:]).T
    assert 0.92 < ((low <= y[2000:]) & (y[2000:] <= high)).mean() < 0.98


def test_the_rows_that_follow_a_wandering_level_are_covered():
    covered, firsts = [], []
    for seed in range(8):
        x, y = wandering(1200, seed)
        model = KwikRegressor(shuffle=False).partial_fit(x[:1000, None], y[:1000])
        low, high = model.predict_interval(x[1000:, None]).T
        covered.append((low <= y[1000:]) & (y[1000:] <= high))
        firsts.append((high - low)[0] / (high - low)[-1])
    assert 0.92 < np.mean(covered) < 0.985
    assert np.mean(firsts) < 0.5


def test_it_takes_a_frame_as_people_hold_it():
    frame, y = shops(700)
    model = KwikRegressor().fit(frame[:500], y[:500])
    scored = frame[500:].assign(extra="?").iloc[:, ::-1]
    assert np.abs(model.predict(scored) - y[500:]).mean() < 1.0
    assert model.known(scored).mean() > 0.97
