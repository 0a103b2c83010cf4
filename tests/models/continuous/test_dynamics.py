import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from systems import corridor, real, system, trained

import rekwire
from rekwire.models.continuous import Dynamics, dynamics


@pytest.mark.parametrize(
    ("unit", "offset", "pay"), [(1, 0, 1), (-1e-9, 0, 1e12), (1e6, 1.7e12, 1e-12)]
)
def test_a_near_prize_does_not_hide_a_far_one_in_any_units(unit, offset, pay):
    env = corridor(unit, offset, pay)
    agent = trained(env, 6)
    best = pay * (10 - 18 * 0.05)
    assert rekwire.evaluate(agent, env, 10, seed=1).mean == pytest.approx(best, rel=0.01)
    assert agent.estimate(env.reset()[0]) == pytest.approx(best, rel=0.03)


def test_support_is_high_only_near_data_and_no_value_is_called_known():
    env = system(
        real(2),
        spaces.Discrete(2),
        lambda rng: np.array([0.0, 7.0]),
        lambda x, a, rng: (np.array([0.8 * x[0] + 0.2 * a, 7.0]), x[0], False),
        30,
    )
    assert rekwire.auto_agent(env).support([0.5, 7]) == 0
    agent = trained(env, 2, reward_range=(0, 1))
    assert agent.support([0.5, 7]) > 0.9
    assert agent.support([2.0, 7]) < 0.01
    assert agent.support([0.5, 8]) == 0  # the constant column has never been anything else
    assert agent.value([0.5, 7]) is None
    assert agent.support([1e300, 7]) == 0
    assert np.isfinite(agent.estimate([1e300, 7]))


def test_a_shuffled_log_with_actions_off_the_grid_is_enough_to_act_on():
    rng = np.random.default_rng(0)
    log = [
        ([x], [u], -((x + 0.3 * u - 1) ** 2), [x + 0.3 * u], False)
        for x, u in rng.uniform((-2, -1), (3, 1), (100, 2))
    ]
    task = rekwire.Task(real(1), spaces.Box(-1, 1, (1,)), horizon=20)
    agent = rekwire.auto_agent(task, seed=0)
    agent.learn_from(log)
    assert [agent.best_action([x])[0] for x in (-1, 0.85, 1, 2)] == [1, 0.5, 0, -1]


def test_a_discrete_part_changes_what_actions_do():
    def advance(state, action, rng):
        x, mirrored = state
        x = np.clip(x + (0.1 if action != mirrored else -0.1) + rng.normal(0, 0.005), -1, 1)
        return (x, mirrored ^ (rng.random() < 0.2)), x[0], False

    space = spaces.Tuple([real(1), spaces.Discrete(2)])
    env = system(space, spaces.Discrete(2), lambda rng: (np.zeros(1), 0), advance, 30)
    agent = trained(env, 4)
    assert [agent.best_action(([0.3], mirrored)) for mirrored in (0, 1)] == [1, 0]


def test_stages_are_kept_apart_on_request():
    class Shift(gymnasium.Wrapper):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, float(action == (self.env._elapsed_steps > 10)), *rest

    still = system(
        real(1), spaces.Discrete(2), lambda rng: rng.random(1), lambda x, a, rng: (x, 0, False), 20
    )
    agent = trained(Shift(still), 12, stationary=False)
    assert [agent.best_action([0.5], stage) for stage in (3, 16)] == [0, 1]


def test_episodes_of_one_step_are_a_bandit():
    env = system(
        real(1),
        spaces.Discrete(2),
        lambda rng: rng.uniform(-1, 1, 1),
        lambda x, a, rng: (x, x[0] * (2 * a - 1), True),
        1,
    )
    agent = trained(env, 20)
    assert [agent.best_action([x]) for x in (-0.6, 0.6)] == [0, 1]


def test_a_system_where_nothing_ever_changes_is_harmless():
    env = system(
        real(2), spaces.Discrete(2), lambda rng: np.ones(2), lambda x, a, rng: (x, 2, False), 30
    )
    assert trained(env, 3).estimate([1, 1]) == pytest.approx(60)


def test_memory_stops_growing(monkeypatch):
    monkeypatch.setattr(dynamics, "MAX_ROWS", 100)
    env = corridor()
    agent = trained(env, 25)
    assert len(agent.model.state()["rows"]["rows"]) < 170
    assert rekwire.evaluate(agent, env, 5, seed=1).mean > 9


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Box(0, 1, (20, 20)), spaces.Discrete(2), "a few measurements"),
        (real(2), spaces.Discrete(1000), "fewer actions"),
    ],
)
def test_spaces_past_the_limits_are_refused(observations, actions, message):
    with pytest.raises(rekwire.RekwireError, match=message):
        Dynamics(rekwire.Task(observations, actions))


def test_a_runaway_observation_is_refused_and_leaves_no_trace():
    agent = rekwire.auto_agent(corridor(), seed=0)
    agent.act([0.1])
    with pytest.raises(rekwire.RekwireError, match="runs away"):
        agent.observe([1e200], 0, False, False)
    assert not len(agent.model.state()["rows"]["rows"])
