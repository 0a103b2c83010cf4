import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rekwire.stats.fixed_sample import MAX_DRAWS, mean_lower_bound, quantile_lower_bound

RISKS = st.sampled_from([1e-6, 0.05, 0.3])


@given(st.integers(0, 150), st.integers(1, 150), RISKS)
def test_two_valued_draws_get_the_exact_binomial_bound(failures, successes, delta):
    draws = np.repeat([-3.0, 7.0], [failures, successes])
    expected = -3 + 10 * stats.beta.ppf(delta, successes, failures + 1)
    assert expected - 1e-9 <= mean_lower_bound(draws, -3, delta) <= expected + 1e-12


def test_the_bound_is_a_quantile_of_randomly_weighted_averages():
    rng = np.random.default_rng(0)
    draws = 2 + rng.lognormal(size=12)
    averages = rng.dirichlet(np.ones(13), 100_000) @ np.append(2, draws)
    assert np.mean(averages <= mean_lower_bound(draws, 2, 0.1)) == pytest.approx(0.1, abs=0.004)


@given(st.floats(0.01, 0.99), st.integers(1, 7), RISKS)
def test_no_law_on_three_values_fools_the_bound_more_often_than_delta(middle, n, delta):
    """Every sample is enumerated, so the chances of failure are exact."""
    values = np.array([0, middle, 1])
    counts = np.array([c for c in itertools.product(range(n + 1), repeat=3) if sum(c) == n])
    bounds = np.array([mean_lower_bound(np.repeat(values, row), 0, delta) for row in counts])
    laws = np.random.default_rng(n).dirichlet([0.4] * 3, 500)
    ways = [math.factorial(n) / math.prod(map(math.factorial, row)) for row in counts]
    chances = ways * np.prod(laws[:, None] ** counts, axis=2)
    failures = (chances * (bounds > (laws @ values)[:, None])).sum(axis=1)
    assert failures.max() <= delta
    assert delta < 0.05 or failures.max() > delta / 3


def test_many_draws_lose_little_by_grouping():
    draws = (np.random.default_rng(0).random(5 * MAX_DRAWS + 7) < 0.3).astype(float)
    exact = stats.beta.ppf(0.05, draws.sum(), len(draws) - draws.sum() + 1)
    assert mean_lower_bound(draws, 0, 0.05) == pytest.approx(exact, abs=0.001)


@pytest.mark.parametrize("draws", [[], [4.0, 4.0], [4 - 1e-9]])
def test_with_nothing_above_the_least_value_that_is_the_bound(draws):
    assert mean_lower_bound(np.array(draws), 4, 0.05) == 4


@given(st.integers(0, 3000), st.floats(0.01, 0.999), RISKS)
def test_the_floor_is_the_highest_draw_that_the_binomial_law_allows(n, share, delta):
    ranks = np.random.default_rng(n).permutation(n).astype(float)
    allowed = np.flatnonzero(stats.binom.cdf(np.arange(n), n, 1 - share) <= delta)
    assert quantile_lower_bound(ranks, share, delta) == max(allowed, default=-math.inf)
