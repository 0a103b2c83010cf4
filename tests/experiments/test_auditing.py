import math

import numpy as np
import pytest

from rekwire import learners
from rekwire.core.errors import BadValueError
from rekwire.experiments.auditing import TABLE_HEADER, audit, complexity_table


class HastyCoin(learners.Coin):
    def __init__(self, epsilon, delta, noise):
        super().__init__(epsilon=3 * epsilon, delta=delta, noise=noise)


class Boastful(learners.AgnosticFinite):
    pass_bound = 3


class Incredulous(learners.AgnosticFinite):
    def __init__(self, hypotheses, distance):
        super().__init__(hypotheses, distance=distance / 2)


class LooseLinear(learners.AgnosticLinear):
    def __init__(self, n_features, distance, epsilon):
        super().__init__(n_features, distance=distance, epsilon=3 * epsilon)


class Deaf(learners.AgnosticFiniteNoisy):
    def __init__(self, hypotheses, distance, epsilon, delta, noise):
        super().__init__(hypotheses, distance=distance, epsilon=epsilon, noise=noise / 4)


class FirstSurvivor(learners.AgnosticDistribution):
    def predict_one(self, x):
        known = super().predict_one(x) is not None
        return self.hypotheses[self.survivors[0], x] if known else None


class Always:
    def __init__(self, answer):
        self.answer = answer

    def predict_one(self, x):
        return self.answer

    def learn_one(self, x, y):
        pass


@pytest.mark.parametrize(
    ("broken", "finding"),
    [
        (HastyCoin, "is above"),
        (Boastful, "more often than pass_bound"),
        (Incredulous, "denied assumptions"),
        (LooseLinear, "is above"),
        (Deaf, "is above"),
        (FirstSurvivor, "is above"),
        (lambda d, e, p: learners.Ridge(d, e, p, noise=0.001), "is above"),
        (lambda n_features, distance: learners.Span(n_features), "is above"),
        (lambda: Always(0.0), "is above"),
        (lambda: Always(math.nan), "error of inf"),
        (lambda: Always(None), "never predicted"),
    ],
)
def test_the_audit_catches_a_broken_learner(broken, finding):
    result = audit(broken, runs=20, queries=500 if "never" in finding else 20_000)
    assert not result.passed
    assert finding in " ".join(result.findings)


def test_the_silent_adversary_catches_a_prediction_that_was_right_by_luck():
    lower_bound = audit(LooseLinear, runs=3).matches[-1]
    assert (lower_bound.adversary, lower_bound.failed_runs) == ("lower-bound", 3)


@pytest.mark.parametrize(
    ("factory", "problem"),
    [
        (lambda d, e, p: learners.Ridge(d, e, p, noise=0.1), "linear-noisy"),
        (lambda n_features, *, noise: learners.Ridge(n_features, noise=noise), "linear-noisy"),
        (lambda n_features: learners.Span(n_features), "linear"),
        (
            lambda hypotheses, distance: learners.AgnosticFinite(hypotheses, distance=distance),
            "finite",
        ),
        (lambda hypotheses, **rest: learners.Enumeration(hypotheses[:] + 0), None),
        (learners.AgnosticDistribution, "distribution"),
        ("rekwire.learners:AgnosticEllipsoid", "linear"),
    ],
)
def test_a_factorys_arguments_choose_its_problems(factory, problem):
    result = audit(factory, runs=3)
    # One that takes any argument is handed a distance, and this one ignores it.
    assert result.passed == (problem is not None)
    assert result.problem == (problem or "finite")


def test_a_seed_fixes_the_audit_and_global_randomness_is_untouched():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (audit("coin", runs=3, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        ("agnostic-liner", {}, "Did you mean 'agnostic-linear'"),
        ("coin", {"problem": "coins"}, "Unknown problem"),
        ("coin", {"runs": 0}, "runs"),
        ("coin", {"noise": -1}, "noise"),
        (learners.Coin(), {}, "fresh learner"),
        (lambda *, colour: None, {}, "needs 'colour'"),
        (lambda: 3, {}, "lacks predict_one"),
    ],
)
def test_mistakes_are_explained(learner, options, message):
    with pytest.raises(BadValueError, match=message):
        audit(learner, **options)


def test_the_table_sets_measured_passes_beside_each_bound():
    rows = complexity_table(runs=1)
    assert all(len(row) == len(TABLE_HEADER) for row in rows)
    assert all(0 < row.mean_passes <= row.max_passes <= row.pass_bound for row in rows)
    measured = {row.slides_bound: row.mean_passes for row in rows}
    assert (measured["Ω(2ᵈ)"], measured["∞"]) == (64, 100)
