"""Intervals from linear features, against exact dynamic programming."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from mdps import Exact, random_table, table_env

import rekwire
from rekwire.agents.rekwire import brackets


def linear_problem(seed, horizon, blur=0.0):
    """Each pair mixes three kinds of step, so Q* is linear in the shares, or within `blur`."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(3, 0.2), (6, 2))
    moves, pay = rng.dirichlet(np.ones(7), 3), rng.uniform(-0.8, 0.8, 3)
    rewards = shares @ pay + rng.choice([-blur, blur], (6, 2))
    table = [
        [[(p, j % 6, r, j == 6) for j, p in enumerate(row)] for row, r in zip(*pair, strict=True)]
        for pair in zip(shares @ moves, rewards, strict=True)
    ]
    mixing = rng.normal(size=(3, 4))
    return table_env(table, horizon, noise=0.1), lambda s, a: shares[s, a] @ mixing


@given(st.integers(0, 1000), st.sampled_from([0, 0.1]), st.booleans(), st.integers(0, 300))
def test_intervals_hold(seed, blur, stationary, episodes):
    env, features = linear_problem(seed, 2, blur)
    agent = rekwire.Rekwire(
        env, features, reward_range=(-1, 1), distance=blur, stationary=stationary, seed=seed
    )
    rekwire.train(agent, env, episodes)
    for (stage, state), truth in np.ndenumerate(Exact(env, 2).values()[:2]):
        low, high = agent.value_interval(state, stage)
        assert -2 <= low <= truth <= high <= 2


def test_asking_for_epsilon_makes_the_start_known_and_the_quick_bound_holds_too(monkeypatch):
    env, features = linear_problem(0, 2)
    agent = rekwire.Rekwire(env, features, reward_range=(-1, 1), distance=0, epsilon=0.6, seed=0)
    assert agent.value(0) is None
    rekwire.train(agent, env, 6000)
    truth = Exact(env, 2).optimum
    assert agent.value(0) == pytest.approx(truth, abs=0.6)
    low, high = agent.value_interval(0)
    monkeypatch.setattr(brackets, "_MAX_PAIRS", 0)
    agent._brackets = None
    wide_low, wide_high = agent.value_interval(0)
    assert -1.5 < wide_low < low < truth < high < wide_high < 1.5


@pytest.mark.parametrize("options", [{}, {"stationary": False}, {"discount": 0.7}])
def test_a_deterministic_problem_is_solved_exactly(options):
    env = table_env(random_table(3, outcomes=1, rewards=(-1, 1)), 5)
    basis = np.random.default_rng(0).normal(size=(5, 2, 10))
    agent = rekwire.Rekwire(
        env, lambda s, a: basis[s, a], reward_range=(-1, 1), distance=0, deterministic=True,
        epsilon=0.01, seed=0, **options,
    )  # fmt: skip
    rekwire.train(agent, env, 80)
    exact = Exact(env, 100, 0.7) if "discount" in options else Exact(env, 5)
    assert agent.value(0) == pytest.approx(exact.optimum, abs=0.01)


def test_nothing_is_known_until_the_user_states_the_distance():
    env, features = linear_problem(0, 1)
    agent = rekwire.Rekwire(env, features, reward_range=(-1, 1), epsilon=0.9, seed=0)
    rekwire.train(agent, env, 500)
    assert agent.value_interval(0) == (-np.inf, np.inf)
    assert agent.estimate(0) == pytest.approx(Exact(env, 1).optimum, abs=0.05)


def test_features_that_plainly_do_not_fit_promise_nothing():
    env = table_env([[[(1, 1, 1.0, False)]], [[(1, 1, 0.0, False)]]], 2)
    options = {"reward_range": (0, 1), "distance": 0, "deterministic": True}
    agent = rekwire.Rekwire(env, lambda state, _: [1.0], **options)
    rekwire.train(agent, env, 20)
    assert agent.value_interval(0) == (-np.inf, np.inf)


def test_an_unseen_mask_may_forbid_the_best_action():
    task = rekwire.Task(spaces.Discrete(3), spaces.Discrete(2), 1)
    options = {"reward_range": (0, 1), "distance": 0, "deterministic": True, "seed": 0}
    agent = rekwire.Rekwire(task, lambda _, action: np.eye(2)[action], **options)
    for state, mask in [(0, [1, 1]), (1, [1, 0])] * 5:
        agent.observe(0, agent.act(state, {"action_mask": mask}), True, False)
    assert [agent.value(state) for state in range(2)] == pytest.approx([1, 0], abs=1e-6)
    assert agent.value_interval(2) == pytest.approx((0, 1), abs=1e-6)


def test_continuous_states():
    class Slope(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 1, (1,), float), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.random(1)
            return self.x, {}

        def step(self, action):
            won = self.np_random.random() < (self.x[0] if action else 0.3)
            return self.x, float(won), True, False, {}

    features = rekwire.features.Polynomial(env := Slope(), 1)
    options = {"horizon": 1, "reward_range": (0, 1), "distance": 0, "epsilon": 0.2, "seed": 0}
    agent = rekwire.Rekwire(env, features, **options)
    rekwire.train(agent, env, 6000)
    assert [agent.value([x]) for x in (0.2, 0.8)] == pytest.approx([0.3, 0.8], abs=0.2)
