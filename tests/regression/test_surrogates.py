import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize, rosen

import rekwire
from rekwire import RekwireError, surrogate
from rekwire.regression.surrogates.process import _log_loss


def smooth(a, b, c=0.5, d=0.5):
    """A simulator."""
    return math.sin(3 * a) + b * c + math.exp(d)


def warmed(function=smooth, calls=300):
    wrapped = surrogate(tolerance=0.03)(function)
    for a, b in np.random.default_rng(0).random((calls, 2)):
        wrapped(a, b)
    return wrapped


def test_it_saves_most_calls_within_the_tolerance():
    ran = []
    wrapped = surrogate(tolerance=0.03)(lambda *x: ran.append(x) or smooth(*x))
    points = np.random.default_rng(0).random((3000, 4)).tolist()
    errors = np.array([abs(wrapped(*x) - smooth(*x)) for x in points])
    assert len(ran) == wrapped.evaluations < 300
    assert (errors > 0.03).mean() < 0.01
    assert 30 < wrapped.checks < 90
    assert wrapped.saved == 1 - len(ran) / 3000


def test_it_runs_the_function_for_inputs_unlike_those_seen():
    wrapped = warmed()
    assert wrapped(b=0.5, a=0.5) != smooth(0.5, 0.5)
    assert wrapped(7.0, 0.5) == smooth(7.0, 0.5)
    assert wrapped(0.5, 0.5, d=0.6) == smooth(0.5, 0.5, d=0.6)
    assert (wrapped.__name__, wrapped.__doc__) == ("smooth", "A simulator.")


def test_its_checks_notice_that_the_function_has_changed():
    shift = [0.0]
    wrapped = warmed(lambda a, b: a + b + shift[0])
    shift[0] = 1.0
    points = np.random.default_rng(1).random((700, 2))
    errors = np.array([abs(wrapped(a, b) - a - b - 1) for a, b in points])
    assert wrapped.misses > 0
    assert (errors[400:] > 0.03).mean() < 0.05


def test_noise_above_the_tolerance_is_never_answered():
    rng = np.random.default_rng(1)
    assert warmed(lambda a, b: a + rng.normal(0, 0.1)).saved == 0


def test_arrays_and_settings_and_methods():
    class Plant:
        @surrogate(tolerance=0.01)
        def output(self, x, mode):
            return x.sum() * (1 if mode == "up" else -1)

    plant, rng = Plant(), np.random.default_rng(0)
    for mode, sign in [("up", 1), ("down", -1)] * 200:
        x = rng.random(2)
        assert plant.output(x, mode) == pytest.approx(sign * x.sum(), abs=0.02)
    assert plant.output.saved > 0.5


def test_failures_reach_the_caller_and_teach_nothing():
    wrapped = warmed(lambda a, b: math.nan if a > 5 else math.sqrt(a + 1))
    assert math.isnan(wrapped(9.0, 0.5))
    with pytest.raises(ValueError, match="math domain"):
        wrapped(-9.0, 0.5)
    assert wrapped(0.44, 0.5) == pytest.approx(1.2, abs=0.01)


@pytest.mark.parametrize(("method", "starts"), [("L-BFGS-B", 8), ("Nelder-Mead", 1)])
def test_an_optimiser_finds_the_true_minimum(method, starts):
    rng, warm = np.random.default_rng(0), surrogate(0.1)(rosen)
    for x in rng.uniform(-2, 2, (500, 2)):
        warm(x)
    assert warm.saved > 0.1
    for start in rng.uniform(-2, 2, (starts, 2)):
        found = minimize(warm, start, method=method)
        assert found.x == pytest.approx([1, 1], abs=0.01)
        assert abs(found.fun) <= 0.1


def test_a_fine_sweep_is_not_taken_for_an_optimiser():
    wrapped = warmed()
    before = wrapped.evaluations
    for a in np.linspace(0.1, 0.9, 400):
        wrapped(a, 0.5)
    assert wrapped.evaluations - before < 25


def fan(a, b):
    return np.array([[smooth(a, b), 10 * math.cos(2 * b)], [1.0, a]])


def test_each_number_of_an_array_is_within_the_tolerance():
    wrapped = warmed(fan)
    points = np.random.default_rng(1).random((300, 2))
    errors = np.array([wrapped(*x) - fan(*x) for x in points])
    assert errors.shape == (300, 2, 2)
    assert (np.abs(errors).max(axis=(1, 2)) > 0.03).mean() < 0.02
    assert wrapped.saved > 0.8


@pytest.mark.parametrize("way", ["saved", "pickled", "kept"])
def test_what_it_learned_outlives_it(way, tmp_path):
    wrapped, path = warmed(fan), tmp_path / "file"
    rekwire.save(wrapped, path)
    path = Path(__file__).parents[1] / "fixtures/surrogates/fan.rekwire" if way == "kept" else path
    again = rekwire.load(path, function=wrapped)
    again = pickle.loads(pickle.dumps(again)) if way == "pickled" else again
    before = again.evaluations
    for x in np.random.default_rng(1).random((100, 2)):
        assert again(*x) == pytest.approx(fan(*x), abs=0.06)
    assert again.calls == 400
    assert again.evaluations - before < 15


POOL = """
import multiprocessing, numpy, rekwire

@rekwire.surrogate(0.01)
def wave(x):
    return numpy.sin(x)

if __name__ == "__main__":
    points = numpy.random.default_rng(0).random(200)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        errors = numpy.abs(pool.map(wave, points, chunksize=10) - numpy.sin(points))
    print(errors.max(), (errors > 0).mean())
"""


def test_in_a_pool_it_learns_on_from_task_to_task(tmp_path):
    (tmp_path / "script.py").write_text(POOL)
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], timeout=300)
    worst, modelled = map(float, output.split())
    assert worst < 0.01
    assert modelled > 0.5


def test_misuse_is_refused():
    with pytest.raises(RekwireError, match="needs a tolerance"):
        surrogate(smooth)
    with pytest.raises(RekwireError, match="check_rate"):
        surrogate(0.1, check_rate=0)
    with pytest.raises(RekwireError, match="one number"):
        surrogate(0.1)(lambda x: "high")(1.0)
    wrapped = surrogate(0.1)(np.zeros)
    wrapped(2)
    with pytest.raises(RekwireError, match="one shape"):
        wrapped(3)


@pytest.mark.parametrize("is_smooth", [True, False])
def test_the_evidence_gradient_matches_finite_differences(is_smooth):
    points = np.random.default_rng(0).normal(size=(20, 2))
    logs, data = np.array([-0.5, 0.2, -3.0]), (points, np.sin(points), is_smooth)
    expected = approx_fprime(logs, lambda at: _log_loss(at, *data)[0])
    assert _log_loss(logs, *data)[1] == pytest.approx(expected, abs=1e-4)
