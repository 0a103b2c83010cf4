import numpy as np
import pytest
from mdps import Exact, random_table, table_env

import rekwire
from rekwire.agents import DelayedQ


def test_a_value_comes_down_only_after_enough_visits():
    env = table_env([[[(1, 0, 0.25, True)]]], 1)
    agent = DelayedQ(env, visits=3, margin=0.05, reward_range=(0, 1))
    estimates = [(rekwire.train(agent, env, 1), agent.estimate(0))[1] for _ in range(7)]
    assert estimates == pytest.approx([1, 1, 0.3, 0.3, 0.3, 0.3, 0.3])
    assert agent.value(0) is None


@pytest.mark.parametrize("seed", range(2))
def test_it_nears_the_optimum(seed):
    env = table_env(random_table(seed), 4)
    agent = DelayedQ(env, visits=20, reward_range=(0, 1), seed=0)
    rekwire.train(agent, env, 1500)
    exact = Exact(env, 4)
    assert exact.score(agent) > exact.optimum - 0.1


def test_it_continues_after_loading(tmp_path):
    env = table_env(random_table(0), 6)
    agent = DelayedQ(env, visits=2, discount=0.8, reward_range=(0, 1), seed=0)
    rekwire.train(agent, env, 15)
    rekwire.save(agent, tmp_path / "agent")
    loaded = rekwire.load(tmp_path / "agent")
    assert np.array_equal(*(rekwire.train(one, env, 30).returns for one in (agent, loaded)))
