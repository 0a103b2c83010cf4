import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from systems import GEARED, LEVER, corridor, play, real, system, tank, trained

import rekwire
from rekwire.core import trees
from rekwire.models import Dynamics
from rekwire.models.continuous import exogenous, fitting, steps
from rekwire.models.continuous.encoding import ActionCoding, no_past, remembered


@pytest.mark.parametrize(("unit", "offset", "pay"), [(-1e-9, 0, 1e12), (1e6, 1.7e12, 1e-12)])
def test_units_and_offsets_do_not_matter(unit, offset, pay):
    def advance(state, u, rng):
        x = 0.8 * (state - offset) / unit + 0.3 * u
        return x * unit + offset, -pay * (x[0] - 0.6) ** 2, False

    env = system(real(1), LEVER, lambda rng: np.array([float(offset)]), advance, 20)
    agent = trained(env, 6)
    best = -pay * (0.3**2 + 0.06**2)  # two steps at full power, then rest at the mark
    assert rekwire.evaluate(agent, env, 1).mean == pytest.approx(best, rel=0.5)
    assert agent.best_action([0.6 * unit + offset], 10) == pytest.approx(0.4, abs=0.12)


def test_support_is_high_only_near_data_and_no_value_is_called_known():
    def advance(x, u, rng):
        return np.array([0.8 * x[0] + 0.1 * (u[0][0] + 1), 7.0]), x[0], False

    env = system(real(2), GEARED, lambda rng: np.array([0.0, 7.0]), advance, 30)
    assert rekwire.auto_agent(env).support([0.5, 7]) == 0
    agent = trained(env, 3, reward_range=(0, 1))
    assert agent.support([0.5, 7]) > 0.9
    assert agent.support([2.0, 7]) < 0.01
    assert agent.support([0.5, 8]) == 0  # the constant column has never been anything else
    assert agent.value([0.5, 7]) is None
    assert agent.support([1e300, 7]) == 0
    assert np.isfinite(agent.estimate([1e300, 7]))
    assert agent.best_action([1e300, 7]) in GEARED


def test_a_shuffled_log_is_enough_to_act_on():
    log = [
        ([x], [u], -((x + 0.3 * u - 1) ** 2), [x + 0.3 * u], False)
        for x, u in np.random.default_rng(0).uniform((-2, -1), (3, 1), (200, 2))
    ]
    agent = rekwire.auto_agent(rekwire.Task(real(1), LEVER, horizon=20), seed=0)
    agent.learn_from(log)
    actions = [agent.best_action([x])[0] for x in (-1, 1, 2)]
    assert actions == pytest.approx([1, 0, -1], abs=0.25)


def test_dead_time_is_found_and_only_the_policy_needs_the_past():
    def advance(x, u, rng):
        pipe.append(u)
        x = 0.7 * x + 0.5 * pipe.pop(0)
        return x, -((x[0] - 0.5) ** 2), False

    def start(rng):
        pipe[:] = [0.0]
        return rng.uniform(-1, 1, 1)

    pipe = []
    env = system(real(1), LEVER, start, advance, 25)
    agent = trained(env, 6)
    assert agent.model.memory == 1
    policy, (x, _) = agent.policy(), env.reset(seed=5)
    for _ in range(12):
        x = env.step(policy(x))[0]
    assert x == pytest.approx(0.5, abs=0.06)
    for stage in range(12, 24):
        x = env.step(agent.best_action(x, stage))[0]
    assert x == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(("pull", "found"), [(0, [0, 1]), (0.1, [0, 0])])
def test_a_price_is_exogenous_unless_the_stock_moves_it(pull, found):
    rng, x, model = np.random.default_rng(0), np.zeros(2), Dynamics(rekwire.Task(real(2), GEARED))
    agent = rekwire.KwikRmax(model.task, model, horizon=30)
    agent.planner.notice_logs = lambda: None
    log = []
    for u in rng.uniform(-1, 1, 600):
        stock, price = np.clip(x[0] + 0.5 * u, -1, 1), 0.8 * x[1] + pull * x[0]
        log.append((x, ([u], 0), 0, x := np.array([stock, price + rng.normal(0, 0.1)]), False))
    agent.learn_from(log)
    model.refit(100, rng)
    units, frame = model.fit.ensemble.units, model.coordinates
    assert units.exogenous.tolist() == found
    assert frame.centre[0] + frame.unit[0] * units.saturation[:, 0] == pytest.approx([-1, 1])
    assert (abs(units.saturation[:, 1]) > 1e9).all()
    if not pull:
        replayed = frame.centre + frame.unit * model.replay(np.array([10, 599]), 2)
        expected = np.array([[log[10][3][1], log[599][3][1]], [log[11][3][1], np.nan]])
        assert replayed[..., 1] == pytest.approx(expected, abs=1e-5, nan_ok=True)
        assert np.isnan(replayed[..., 0]).all()


def test_a_schedule_is_found_by_its_repeating():
    agent = rekwire.auto_agent(rekwire.Task(real(3), LEVER, horizon=6), realtime=False)
    agent.planner.notice = lambda step: None
    found = []
    for episode in range(3):
        x = np.zeros(3)  # a set point, a constant and a switch
        for stage in range(6):
            agent.act(x)
            agent.observe(x := np.array([stage > 2, 0.0, stage > episode]), 0, False, stage == 5)
        found.append(exogenous._scheduled(agent.model.steps).tolist())
    assert found == [[False] * 3, [False] * 3, [True, False, False]]


def test_a_log_is_not_chained_across_its_episodes():
    agent = rekwire.auto_agent(rekwire.Task(real(1), LEVER, horizon=20))
    table = pd.DataFrame({"x": 1.0, "u": 0.0, "r": 0.0, "batch": [1, 1, 1, 2, 2, 2]})
    agent.planner.notice_logs = lambda: None
    agent.learn_from(table, observations=["x"], actions=["u"], reward="r", episode="batch")
    assert agent.model.steps.depths.tolist() == [0, 1, 0, 1]


def test_stages_are_kept_apart_on_request():
    def advance(x, u, rng):
        return x, u[0] * (1 if env._elapsed_steps >= 10 else -1), False

    env = system(real(1), LEVER, lambda rng: rng.random(1), advance, 20)
    agent = trained(env, 10, stationary=False)
    assert agent.best_action([0.5], 3) < -0.5 < 0.5 < agent.best_action([0.5], 16)


def test_episodes_of_one_step_are_a_bandit():
    def advance(x, action, rng):
        return x, x[0] * (action - 1), True

    env = system(real(1), spaces.Discrete(3), lambda rng: rng.uniform(-1, 1, 1), advance, 1)
    agent = trained(env, 40)
    assert [agent.best_action([x]) for x in (-0.6, 0.6)] == [0, 2]


def test_a_stuck_sensor_is_harmless():
    env = system(real(2), GEARED, lambda rng: np.ones(2), lambda x, u, rng: (x, 2, False), 30)
    assert trained(env, 2).estimate([1, 1]) == pytest.approx(60, rel=0.01)


def test_a_known_reward_settles_what_the_data_cannot():
    def reward(observation, action, arrival):
        return -(float(action[0] - 0.5) ** 2)

    def advice(
        **options,
    ):  # the logged action follows the observation, so either could be the cause
        agent = rekwire.auto_agent(rekwire.Task(real(1), LEVER, 20), seed=0, **options)
        agent.learn_from(
            ([x], [x], reward([x], [x], [x]), [x], False) for x in np.linspace(-1, 1, 200)
        )
        return agent.best_action([-0.6])[0]

    assert advice(reward=reward) == pytest.approx(0.5, abs=0.3)
    assert advice() != pytest.approx(0.5, abs=0.3)


def test_one_runaway_does_not_spoil_what_was_learned():
    agent = trained(env := tank(), 4)
    assert agent.model.memory == 0
    before, x = rekwire.evaluate(agent, env, 5, seed=1).mean, np.array([1.0])
    for step in range(12):
        assert agent.act(x) in LEVER
        agent.observe(x := x * 1e7, -abs(x[0]), False, step == 11)
    rekwire.train(agent, env, 1, seed=2)
    assert rekwire.evaluate(agent, env, 5, seed=1).mean > before - 0.3


def test_a_fit_that_diverges_is_dropped(monkeypatch):
    agent = trained(env := tank(), 3)
    weights = trees.leaves(agent.model.fit.ensemble.weights)
    monkeypatch.setattr(fitting.settings, "RATE", np.nan)
    rekwire.train(agent, env, 1, seed=1)
    np.testing.assert_equal(trees.leaves(agent.model.fit.ensemble.weights), weights)
    assert rekwire.evaluate(agent, env, 5, seed=1).mean > -2


def test_memory_stops_growing(monkeypatch):
    monkeypatch.setattr(steps, "MAX_ROWS", 50)
    agent = trained(env := tank(), 5)
    assert len(agent.model.state()["steps"]["rows"]) <= 50
    assert rekwire.evaluate(agent, env, 5, seed=1).mean > -2


@given(st.integers(0, 10_000), st.integers(0, 5))
def test_a_past_played_step_by_step_is_the_one_that_was_fitted(seed, reach):
    rng, model = np.random.default_rng(seed), rekwire.auto_agent(env := tank()).model
    play(model, env, lambda x: rng.uniform(-1, 1, 1), 2)
    steps = model.steps
    for row, fitted in enumerate(steps.past(np.arange(40), reach)):
        if not steps.stages[row]:
            past = no_past(reach, 1, 1)
        assert past == pytest.approx(fitted)
        past = remembered(np, past, steps.before[row], steps.actions[row])
    assert past == pytest.approx(steps.live_past(20, reach))


@given(st.integers(0, 10_000))
def test_an_action_and_its_features_give_each_other(seed):
    space = spaces.Tuple([spaces.Box(-3, 7, (2,)), spaces.Discrete(3, start=4)])
    coding = ActionCoding(Dynamics(rekwire.Task(real(1), space)).task.actions)
    scaled, label = np.random.default_rng(seed).uniform(-1, 1, 2), seed % 3
    assert (vector := coding.vector(scaled, label)) == pytest.approx([*(2 + 5 * scaled), 4 + label])
    assert coding.features(vector[None])[0] == pytest.approx([*scaled, *np.eye(3)[label]])


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Box(0, 1, (20, 20)), spaces.Discrete(2), "a few measurements"),
        (real(2), spaces.MultiDiscrete([10] * 3), "fewer actions"),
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
    assert not len(agent.model.steps)
