import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from structured import corridor, ring

from rekwire import RekwireError, envs


@pytest.mark.parametrize("name", ["SysAdmin", "NoisyCorridor"])
def test_gymnasium_accepts_them(name):
    check_env(gymnasium.make(f"rekwire/{name}-v0").unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("env", "tables"),
    [(envs.SysAdmin(3, 0.3), ring(3, 0.3)), (envs.NoisyCorridor(3, 2, 0.2), corridor(3, 2, 0.2))],
)
def test_they_move_as_described(env, tables):
    states, rewards, moves, _ = tables
    number = {tuple(state): index for index, state in enumerate(states)}
    counts, state = np.zeros(moves.shape), number[tuple(env.reset(seed=0)[0])]
    for action in np.random.default_rng(0).integers(env.action_space.n, size=20_000):
        observation, reward, *_ = env.step(action)
        assert reward == rewards[state, action]
        counts[state, action, number[tuple(observation)]] += 1
        state = number[tuple(observation)]
    expected = moves * counts.sum(axis=2, keepdims=True)
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: envs.SysAdmin(1),
        lambda: envs.SysAdmin(10**9),
        lambda: envs.SysAdmin(coupling=0.8),
        lambda: envs.NoisyCorridor(tilt=0.6),
    ],
)
def test_bad_settings_are_refused(attempt):
    with pytest.raises(RekwireError):
        attempt()
