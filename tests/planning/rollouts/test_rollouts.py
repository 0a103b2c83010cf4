import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from systems import GEARED, LEVER, corridor, play, real, stick, system, tank, trained

import rekwire
from rekwire.planning import Rollouts, rollouts


def test_a_near_prize_does_not_hide_a_far_one_also_in_strides_of_several_steps():
    agent = trained(env := corridor(horizon=80), 10)
    assert agent.model.stride == 2
    assert rekwire.evaluate(agent, env, 10, seed=1).mean == pytest.approx(10 - 18 * 0.05, rel=0.05)
    assert agent.estimate([0.1]) == pytest.approx(10 - 18 * 0.05, rel=0.15)


def test_an_ending_that_pays_nothing_does_not_end_the_search():
    def advance(x, action, rng):
        x = x + 0.05 * (action - 1)
        return x, x[0] > 0.98, not 0.02 < x[0] < 0.98

    env = system(real(1), spaces.Discrete(3), lambda rng: np.array([0.06]), advance, 40)
    rekwire.train(agent := rekwire.auto_agent(env, seed=0), env, steps=200)
    assert rekwire.evaluate(agent, env, 1).mean == 1


def test_a_charge_for_effort_does_not_end_the_search():
    def advance(x, u, rng):
        x = np.maximum(x + 0.05 * u, 0)
        return x, 10 * (x[0] > 1) - 0.01 * u[0] ** 2, x[0] > 1

    env = system(real(1), LEVER, lambda rng: np.zeros(1), advance, 50)
    assert rekwire.evaluate(trained(env, 8), env, 1).mean > 9


@pytest.mark.usefixtures("few_updates")
def test_saving_and_looking_never_change_a_run(tmp_path):
    def run(meddle):
        env, actions = tank(), []
        agent = rekwire.auto_agent(env, seed=3)
        observation, _ = env.reset(seed=0)
        for step in range(75):
            actions.append(float(agent.act(observation)[0]))
            observation, reward, ended, cut, _ = env.step(actions[-1])
            agent.observe(observation, reward, ended, cut)
            if ended or cut:
                observation, _ = env.reset()
            if meddle and step % 7 == 0:
                agent.best_action(observation), agent.estimate(observation)
                agent.support(observation), agent.policy()(observation)
            if meddle and step % 11 == 0:
                rekwire.save(agent, tmp_path / "agent")
                agent = rekwire.load(tmp_path / "agent")
        return actions, agent.estimate(observation)

    assert run(meddle=True) == run(meddle=False)


def test_a_policy_is_frozen_and_survives_pickling():
    agent = trained(env := tank(), 2)
    policy = agent.policy()
    first, copied = policy([0.2]), pickle.loads(pickle.dumps(agent.policy()))
    rekwire.train(agent, env, 2)
    policy.reset()
    assert policy([0.2]) == first == copied([0.2]) != agent.best_action([0.2])


def test_a_worse_actor_is_not_recommended(monkeypatch):
    agent = trained(env := tank(), 4)
    before, blank = rekwire.evaluate(agent, env, 5, seed=1).mean, agent.planner._blank
    monkeypatch.setattr(rollouts.actor_critic, "train", lambda *given: blank(given[-1]))
    rekwire.train(agent, env, 2)
    assert rekwire.evaluate(agent, env, 5, seed=1).mean == before


@pytest.mark.usefixtures("few_updates")
def test_a_damaged_state_is_refused():
    agent = trained(tank(), 2)
    state, cache = copy.deepcopy((agent.state(), agent.cache()))
    cache["planner"][1]["recommended"][0] = np.zeros(3, np.float32)
    (fresh := rekwire.auto_agent(tank())).restore(state)
    with pytest.raises(rekwire.RekwireError):
        fresh.restore_cache(cache)
    state["model"]["steps"]["rows"][0, 0] = np.inf
    with pytest.raises(rekwire.RekwireError):
        rekwire.auto_agent(tank()).restore(state)


def test_the_policy_knows_the_steps_left():
    def advance(x, u, rng):  # investing costs now, and pays in every later step
        return x + 0.1 * (u + 1), x[0] - 0.5 * (u[0] + 1), False

    agent = trained(system(real(1), LEVER, lambda rng: np.zeros(1), advance, 20), 6)
    assert agent.best_action([0.4], 2) > 0.8
    assert agent.best_action([3.0], 19) < -0.5


def test_it_pays_no_more_for_a_level_than_the_level_earns():
    """A unit of the lever earns 0.3 / (1 - 0.8) in all and costs 4u, so the best is u = 0.375."""

    def advance(x, u, rng):
        return 0.8 * x + 0.3 * u, x[0] - 2 * u[0] ** 2, False

    env = system(real(1), LEVER, lambda rng: rng.uniform(-1, 1, 1), advance, 110)
    assert trained(env, 2).best_action([0.5])[0] == pytest.approx(0.375, abs=0.08)


def test_noise_keeps_the_policy_back_from_a_cliff():
    def advance(x, action, rng):
        x = np.maximum(x + 0.1 * (action - 1) + rng.normal(0, 0.06), 0)
        return x, -50 if x[0] > 1 else x[0], x[0] > 1

    env = system(real(1), spaces.Discrete(3), lambda rng: np.zeros(1), advance, 40)
    result = rekwire.evaluate(trained(env, 12), env, 30, seed=1)
    assert result.terminated.mean() <= 0.1
    assert result.mean > 20


def test_free_actions_mix_with_labels_and_a_masked_label_is_never_taken():
    def advance(state, action, rng):
        (x, mirrored), (u, gear) = state, action
        assert gear != 2
        x = 0.7 * x + (0.1, 0.5)[gear] * u * (1 - 2 * mirrored)
        return (x, mirrored), -((x[0] - 0.8) ** 2), False

    env = system(
        spaces.Tuple([real(1), spaces.Discrete(2)]),
        GEARED,
        lambda rng: (np.zeros(1), int(rng.integers(2))),
        advance,
        10,
    )
    agent = trained(env, 30, action_mask=lambda observation, info: [True, True, False])
    assert rekwire.evaluate(agent, env, 10, seed=1).mean > -0.4  # doing nothing earns -6.4


def test_a_plan_does_not_count_on_a_label_where_the_mask_bars_it(tmp_path):
    def advance(crop, action, rng):
        if action == 2:
            return np.zeros(1), 1.0, False
        return (crop + (-0.1, 0.15)[action]).clip(0, 1), -0.02 * action, False

    def is_ripe(crop, info):
        return [True, True, bool(crop[0] > 0.65)]

    env = system(real(1), spaces.Discrete(3), lambda rng: np.zeros(1), advance, 30)
    agent = trained(env, 12, action_mask=is_ripe)
    assert rekwire.evaluate(agent, env, 1).mean == pytest.approx(5 * (1 - 5 * 0.02))
    rekwire.save(agent, tmp_path / "agent.rekwire")
    loaded = rekwire.load(tmp_path / "agent.rekwire", action_mask=is_ripe)
    assert loaded.model.fit is not None
    assert np.array_equal(loaded.model.steps.barred, agent.model.steps.barred)


def test_advice_from_logs_alone_keeps_near_them():
    # The log stays below the best place, so that more looks better for ever.
    agent = rekwire.auto_agent(rekwire.Task(real(1), LEVER, horizon=30), seed=0)
    rows = np.random.default_rng(0).uniform([0, -1], [1, 1], (300, 2))
    agent.learn_from(([x], [u], x - 2, [x + 0.1 * u], False) for x, u in rows)
    x = 0.0
    for stage in range(30):
        x += 0.1 * agent.best_action([x], stage)[0]
    assert 0.8 < x < 1.2


def test_a_trip_is_no_way_out_of_costs():
    def advance(x, u, rng):  # all but the gentlest actions trip it, and a trip costs ten steps
        x = 0.5 * x + 4 * u
        return x, -10 if abs(x[0]) > 1 else -1 - abs(x[0] - 0.3), abs(x[0]) > 1

    env = system(real(1), LEVER, lambda rng: np.zeros(1), advance, 8)
    rekwire.train(agent := rekwire.auto_agent(env, seed=0), env, steps=200)
    assert rekwire.evaluate(agent, env, 1).mean > -9


def test_it_needs_a_model_that_simulates():
    with pytest.raises(rekwire.RekwireError, match="simulates"):
        rekwire.KwikRmax(gymnasium.make("FrozenLake-v1"), planner=Rollouts())


def test_workers_give_the_same_runs():
    options = {"agents": ["auto"], "seeds": 2, "episodes": 2, "eval_episodes": 1}
    alone, shared = (rekwire.compare(tank, workers=count, **options) for count in (1, 2))
    np.testing.assert_equal(alone.returns, shared.returns)


@pytest.mark.usefixtures("few_updates")
@pytest.mark.parametrize(
    ("place", "swing", "is_stuck"), [(-0.9, 0, True), (0.9, 0, False), (-0.6, 0.4, False)]
)
def test_it_is_stuck_only_where_it_stands_still_at_a_low_reward(place, swing, is_stuck):
    env = system(real(1), LEVER, lambda rng: np.zeros(1), lambda x, u, rng: (u, u[0], False), 16)
    agent, rng = rekwire.auto_agent(env, seed=0), np.random.default_rng(0)
    play(agent.model, env, lambda x: rng.uniform(-1, 1, 1), 4)
    agent.model.refit(1, rng)
    play(agent.model, env, lambda x: place + swing * rng.choice([-1, 1], 1), 1)
    assert agent.planner._search.is_stuck(16) == is_stuck
    assert not agent.planner._search.is_stuck(15)


@pytest.mark.usefixtures("few_updates")
@pytest.mark.parametrize(("drift", "spread"), [(0, 1), (1e-3, 0)])
def test_starts_vary_widely_only_in_goals(drift, spread):
    def advance(x, u, rng):
        return np.array([0.5 * x[0] + u[0][0], x[1] + drift]), 0, False

    env = system(real(2), GEARED, lambda rng: rng.normal(size=2), advance, 4)
    agent = trained(env, 40)
    examples = agent.model.refit(1, np.random.default_rng(0))
    deviations = np.linalg.norm(rollouts.batches._jitter(agent.model, examples), axis=0)
    assert deviations == pytest.approx([0, spread], abs=0.4)


def test_a_near_trickle_of_sparse_rewards_does_not_hide_a_far_stream():
    def advance(x, action, rng):
        x = (x + 0.05 * (action - 1) + rng.normal(0, 0.003)).clip(0, 1)
        return x, 0.1 if x[0] < 0.08 else x[0] > 0.9, False

    env = system(real(1), spaces.Discrete(3), lambda rng: np.array([0.12]), advance, 40)
    assert rekwire.evaluate(trained(env, 8), env, 3, seed=1).mean > 20  # the trickle pays 4


def test_an_actor_that_a_search_outdoes_starts_afresh():
    def advance(x, u, rng):
        return x + 0.05 * u, 1 + x[0], False

    agent = trained(env := system(real(1), LEVER, lambda rng: np.zeros(1), advance, 20), 3)
    stick(agent.planner)
    rekwire.train(agent, env, 2)
    assert agent.best_action([0.1]) == pytest.approx(-1)
    agent.planner._search._is_due = lambda has_actor: True
    rekwire.train(agent, env, 3)
    assert agent.best_action([0.1]) > 0.5


@pytest.mark.usefixtures("few_updates")
def test_a_search_may_end_in_the_round_that_lengthens_the_memory(monkeypatch):
    agent = trained(env := tank(), 3)
    agent.planner._search._is_due, agent.model._tested = lambda has_actor: True, 0
    monkeypatch.setattr("rekwire.models.continuous.dynamics.choose_memory", lambda *_: 1)
    rekwire.train(agent, env, 1)
    assert agent.planner._recommended.coordinates.memory == 1


@pytest.mark.usefixtures("few_updates")
def test_a_log_after_a_search_is_not_taken_for_it():
    agent = trained(tank(), 3)
    agent.planner._search.is_on, updates = True, agent.planner._learner.optimisers[0].updates
    agent.learn_from(([0.5], [1 / 3], 0.0, [0.5], False) for _ in range(30))
    assert agent.planner._learner.optimisers[0].updates > updates


@pytest.mark.usefixtures("few_updates")
def test_the_first_barred_label_keeps_what_the_model_has_learned():
    barred = []
    agent = trained(env := corridor(), 3, action_mask=lambda x, info: [True, not barred, True])
    before = agent.model.fit.ensemble.weights.motion[1][0]
    barred.append(1)
    rekwire.train(agent, env, steps=40)
    after = agent.model.fit.ensemble.weights
    assert after.mask
    assert np.corrcoef(np.ravel(before), np.ravel(after.motion[1][0]))[0, 1] > 0.9
