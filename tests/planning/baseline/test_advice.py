"""Advice from the logs of finite problems, against their tables."""

import numpy as np
import pytest
from commands import result, said
from gymnasium import spaces
from mdps import Exact, random_table, table_env

import rekwire
from rekwire.experiments.runs.folder import Run

COLUMNS = {"observations": ["s"], "actions": ["a"], "reward": "r", "episode": "e"}


def logged(seed, episodes, dither, is_expert=True):
    """A problem, a log of its best or worst actions with a `dither`, and what that earns."""
    env = table_env(random_table(seed, 8, 3, 3, ending=0), 10, noise=0.5)
    exact, rng, rows = Exact(env, 10), np.random.default_rng(seed), []
    usual = (exact.q(exact.values()[1]) * (1 if is_expert else -1)).argmax(axis=1)
    for episode in range(episodes):
        state, _ = env.reset(seed=episode)
        for _ in range(10):
            action = rng.integers(3) if rng.random() < dither else usual[state]
            following, reward, *_ = env.step(action)
            rows.append((episode, state, action, reward))
            state = following
        rows.append((episode, state, np.nan, np.nan))
    values, chances = np.zeros(8), (1 - dither) * np.eye(3)[usual] + dither / 3
    for _ in range(10):
        values = (chances * exact.q(values)).sum(axis=1)
    return env, exact, dict(zip("esar", np.transpose(rows), strict=True)), values[0]


@pytest.mark.parametrize("is_expert", [True, False])
def test_advice_is_no_worse_and_its_forecast_holds(is_expert):
    gains, forecasts = [], []
    for seed in range(10):
        env, exact, log, base = logged(seed, 40, 0.2, is_expert)
        agent = rekwire.auto_agent(env)
        assert not agent.learn_from(log, **COLUMNS).doubts
        gains.append(exact.score(agent) - base)
        forecasts.append(agent.forecast_gain())
    (low, high), gains = np.transpose(forecasts), np.array(gains)
    assert gains.min() > -0.05
    assert ((low <= gains) & (gains <= high)).sum() >= 9
    assert not is_expert or np.median(high - low) < 2  # returns are up to 10
    assert is_expert or gains.mean() > 1


def test_one_lucky_try_does_not_replace_the_usual_action():
    agent = rekwire.auto_agent(rekwire.Task(spaces.Discrete(1), spaces.Discrete(2), 1))
    agent.learn_from([(0, 1, k % 2, 0, True) for k in range(50)] + [(0, 0, 1, 0, True)] * 2)
    assert agent.best_action(0) == 1
    assert agent.forecast_gain() is None  # tuples have no episodes
    agent.learn_from([(0, 0, 1, 0, True)] * 20)
    assert agent.best_action(0) == 0


def test_the_certificate_speaks_of_the_advice():
    env, exact, log, _ = logged(0, 20, 0.3)
    agent = rekwire.auto_agent(env, reward_range=(-0.5, 1.5))
    agent.learn_from(log, **COLUMNS)
    tally = agent.model.tally
    asked = tally.tabulate(lambda state, stage, _: agent.best_action(int(state[0]), stage))
    assert np.array_equal(agent.planner.policy(tally), asked)
    assert agent.certificate().lower <= exact.score(agent)


def test_the_action_that_needs_dithering_is_named():
    rng = np.random.default_rng(0)
    level, task = rng.integers(4, size=200), spaces.MultiDiscrete([2, 2])
    log = {"level": level, "valve": level % 2, "pump": rng.integers(2, size=200), "pay": level}
    agent = rekwire.auto_agent(rekwire.Task(spaces.Discrete(4), task, 10))
    summary = agent.learn_from(log, observations=["level"], actions=["valve", "pump"], reward="pay")
    (doubt,) = summary.doubts
    assert "'valve'" in doubt


def test_the_forecast_is_saved_and_lapses_with_few_episodes_or_a_trial(tmp_path):
    env, _, log, _ = logged(1, 14, 0.3)
    agent = rekwire.auto_agent(env, seed=0)
    agent.learn_from({name: cells[:77] for name, cells in log.items()}, **COLUMNS)
    assert agent.forecast_gain() is None
    agent.learn_from({name: cells[77:] for name, cells in log.items()}, **COLUMNS)
    rekwire.save(agent, tmp_path / "agent")
    assert rekwire.load(tmp_path / "agent").forecast_gain() == agent.forecast_gain() is not None
    rekwire.train(agent, env, 1)
    assert agent.forecast_gain() is None


def test_the_command_prints_and_keeps_the_forecast(tmp_path):
    _, _, log, _ = logged(2, 100, 1.0, is_expert=False)
    np.savetxt(
        path := tmp_path / "log.csv",
        np.transpose([*log.values()]),
        "%g",
        ",",
        header="e,s,a,r",
        comments="",
    )
    line = f"learn {path} --observations s --actions a --reward r --episode e --out {tmp_path}"
    low, high = result(f"{line}/first")["gain"]
    assert 0 < low < high
    assert dict(Run.open(tmp_path / "first").origin.notes)["Gain"] in said(f"{line}/second")
