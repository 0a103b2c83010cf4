import pytest

pytest.importorskip("river")
import numpy as np
from regression_data import wandering
from river import checks, datasets, evaluate, linear_model, metrics, preprocessing, stream

from rekwire.compat.river import KwikRegressor


@pytest.mark.parametrize("abstain", [False, True])
def test_rivers_checks_pass(abstain):
    checks.check_estimator(KwikRegressor(abstain=abstain))


def test_in_a_pipeline_it_beats_rivers_bayesian_regression():
    def error(regressor):
        model = preprocessing.StandardScaler() | regressor
        return evaluate.progressive_val_score(datasets.TrumpApproval(), model, metrics.MAE()).get()

    assert error(KwikRegressor()) < error(linear_model.BayesianLinearRegression())


def test_intervals_hold_when_labels_come_late():
    x, y = wandering(2000, 0)
    rows, model, covered = [({"x": a}, b) for a, b in zip(x, y, strict=True)], KwikRegressor(), []
    for i, row, label in stream.simulate_qa(rows, None, 24):
        if label is not None:
            model.learn_one(row, label)
        elif interval := model.predict_interval_one(row):
            covered.append(interval[0] <= y[i] <= interval[1])
    assert len(covered) > 1900
    assert 0.92 < np.mean(covered) < 0.98


def test_a_pipeline_names_its_step_kwikregressor():
    model = preprocessing.StandardScaler() | KwikRegressor(tolerance=2.0)
    assert model["KwikRegressor"].tolerance == 2.0


def test_by_default_no_row_is_hidden_from_a_metric():
    never = KwikRegressor(tolerance=1e-9)
    assert (
        evaluate.progressive_val_score(datasets.TrumpApproval(), never, metrics.MAE()).get() > 0.1
    )
    x, _ = next(iter(datasets.TrumpApproval()))
    assert never.predict_interval_one(x) is None
    assert KwikRegressor(abstain=True).predict_one(x) is None
