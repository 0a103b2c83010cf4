import copy

import gymnasium
import numpy as np
import pytest
from mdps import table_env

import rekwire

BANDIT = [[[(1, 0, reward, True)] for reward in (0.0, 1.0, 2.0)]]


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"random_rate": 0.3}, [0.1, 0.1, 0.8]),
        ({"exploration": "boltzmann"}, np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()),
    ],
)
def test_actions_are_drawn_by_the_rule(options, shares):
    env = table_env(BANDIT, 1)
    returns = rekwire.train(rekwire.Sarsa(env, seed=0, **options), env, 3000).returns[500:]
    assert np.bincount(returns.astype(int)) / len(returns) == pytest.approx(shares, abs=0.03)


def test_a_time_limit_is_no_ending():
    env = table_env([[[(1, 0, 1.0, False)]]], 5)
    agent = rekwire.Sarsa(env, discount=0.9)
    rekwire.train(agent, env, 200)
    assert agent.estimate(0) == pytest.approx(10, abs=0.01)
    assert agent.value(0) is None


def test_the_table_is_the_linear_rule_on_one_hot_vectors():
    env = gymnasium.make("CliffWalking-v1", max_episode_steps=50)
    agents = [
        rekwire.Sarsa(env, features, seed=1)
        for features in (None, lambda state, action: np.arange(192) == 4 * state + action)
    ]
    table, linear = (rekwire.train(agent, env, 20).returns for agent in agents)
    assert np.array_equal(table, linear)
    assert agents[0].estimate(36) == pytest.approx(agents[1].estimate(36))


@pytest.mark.parametrize("name", ["rekwire/ExpressWorld-v0", "Taxi-v4"])
def test_saving_looking_and_stepping_change_nothing(name, tmp_path):
    env = gymnasium.make(name)
    whole = rekwire.train(rekwire.Sarsa(env, seed=0), env, 8).returns
    agent = rekwire.Sarsa(env, seed=0)
    first = rekwire.train(agent, gymnasium.Wrapper(env), 4).returns
    rekwire.evaluate(agent, gymnasium.Wrapper(env), 1)
    rekwire.save(agent, tmp_path / "agent")
    second = rekwire.train(copy.deepcopy(rekwire.load(tmp_path / "agent")), env, 4).returns
    assert np.array_equal(whole, [*first, *second])
