import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rekwire
from rekwire.envs import OracleFeatures


def play(env, policy, seed):
    observation, _ = env.reset(seed=seed)
    total = 0.0
    for stage in range(1000):
        observation, reward, ended, cut, _ = env.step(policy(observation, stage))
        total += reward
        if ended or cut:
            break
    return total, ended


@pytest.mark.parametrize("name", ["ContCombLock", "MountainCar", "ExpressWorld"])
def test_gymnasium_accepts_them(name):
    env = gymnasium.make(f"rekwire/{name}-v0")
    assert env.spec.max_episode_steps == env.unwrapped.horizon
    check_env(env.unwrapped, skip_render_check=True)


def test_the_lock_opens_in_about_twenty_steps_and_left_resets_it():
    env = gymnasium.make("rekwire/ContCombLock-v0")
    totals, ended = np.array([play(env, lambda *_: 1, seed) for seed in range(300)]).T
    assert ended.all()
    assert totals.mean() == pytest.approx(-19.5, abs=0.2)
    assert play(env, lambda _, stage: int(stage != 10), 0) == (-25, False)


def test_the_car_moves_like_gymnasiums():
    ours, theirs = rekwire.envs.MountainCar(), gymnasium.make("MountainCar-v0").unwrapped
    state, _ = ours.reset(seed=0)
    theirs.reset(seed=0)
    theirs.state = state
    ended, lowest = False, 0
    while not ended:
        action = 2 if state[1] > 0 else 0
        state, _, ended, _, _ = ours.step(action)
        assert theirs.step(action)[2] == ended
        assert state == pytest.approx(theirs.state, abs=1e-9)
        lowest = min(lowest, state[0])
    assert lowest < -1


@pytest.mark.parametrize(
    ("name", "optimum"), [("ContCombLock", -19.5), ("MountainCar", -71), ("ExpressWorld", -17.5)]
)
def test_acting_on_the_oracle_is_optimal(name, optimum):
    env = gymnasium.make(f"rekwire/{name}-v0")
    oracle = OracleFeatures(env)
    weights = [1, 0.1, 0, 0] if name == "ContCombLock" else [1, 0, 0]

    def greedy(state, stage):
        return np.argmax([oracle(state, a, stage) @ weights for a in range(env.action_space.n)])

    seeds = range(1 if name == "MountainCar" else 100)
    promised = np.mean([oracle.optimal_value(env.reset(seed=seed)[0]) for seed in seeds])
    earned = np.mean([play(env, greedy, seed)[0] for seed in seeds])
    assert earned == pytest.approx(optimum, abs=1)
    assert earned == pytest.approx(promised, abs=0.7)


def test_the_oracles_noise_is_uniform_and_unmoved_by_questions():
    oracle = OracleFeatures("ContCombLock", seed=3)
    first = oracle([0.5], 0, 2)
    vectors = np.array([oracle([x], 0, 2) for x in np.linspace(0, 0.9, 2000)])
    noise = vectors[:, 2:] / vectors[:, :1]
    assert np.cov(noise.T) == pytest.approx(np.eye(2) / 12, abs=0.008)
    assert np.array_equal(oracle([0.5], 0, 2), first)
