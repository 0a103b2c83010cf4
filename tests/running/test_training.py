"""The episode loop, fused and stepped."""

import copy
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformReward
from mdps import random_table, table_env

import rekwire
from rekwire import Interrupted, RekwireError, Sarsa, auto_agent, evaluate, train
from rekwire.running.fused import can_fuse

LOCK = "rekwire/ContCombLock-v0"


def sarsa(env, **options):
    return Sarsa(env, rekwire.features.Rbf(env, centers=4), seed=0, **options)


def test_a_fused_run_equals_a_stepped_one():
    bare, wrapped = gymnasium.make(LOCK), gymnasium.Wrapper(gymnasium.make(LOCK))
    first, second = sarsa(bare), sarsa(wrapped)
    assert can_fuse(first, bare)
    assert not can_fuse(second, wrapped)
    for agent, env in ((first, bare), (second, wrapped)):
        train(agent, env, 50, seed=1)
    assert first.episodes == second.episodes == 50
    assert first.estimate([0.1]) == second.estimate([0.1]) != 0
    runs = evaluate(first, bare, 5, seed=2), evaluate(second, wrapped, 5, seed=2)
    np.testing.assert_equal(runs[0].arrays(), runs[1].arrays())


def test_a_users_wrapper_is_never_skipped():
    env = TransformReward(gymnasium.make(LOCK), lambda reward: 2 * reward)
    history = train(sarsa(env), env, 3)
    assert (history.returns == -2 * history.lengths).all()


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper])
@pytest.mark.parametrize("options", [{"reward_range": (0, 1)}, {"return_range": (-5, 0)}])
def test_ranges_are_checked_in_both_loops(wrap, options):
    env = wrap(gymnasium.make(LOCK))
    agent = sarsa(env, **options)
    with pytest.raises(RekwireError, match=f"outside {next(iter(options))}"):
        train(agent, env, 5)
    assert agent.refuted
    assert agent.episodes == 1


def test_the_smallest_limit_ends_an_episode():
    env = TimeLimit(table_env(random_table(0, ending=0), 4), 9)
    assert rekwire.Task.of(env).horizon == 4
    assert train(auto_agent(env, horizon=3), env, 2).lengths.tolist() == [3, 3]
    assert train(auto_agent(env, horizon=7), env, 2).lengths.tolist() == [4, 4]


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_keeps_what_was_learned(presses):
    env, steps = table_env(random_table(0, ending=0), 5), iter(range(10**6))

    def press(reward):
        if next(steps) == 52:
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
        return reward

    agent = auto_agent(env, seed=0)
    with pytest.raises(Interrupted) as stop:
        train(agent, TransformReward(env, press), 1000)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert len(stop.value.history) == (11 if presses == 1 else 10)
    assert agent.episodes == 11
    rest = train(agent, env, 9).returns
    if presses == 1:
        assert rest.tolist() == train(auto_agent(env, seed=0), env, 20).returns[11:].tolist()


def test_an_environment_that_crashes_leaves_the_agent_usable():
    env = table_env(random_table(0, ending=0), 5)
    agent = auto_agent(env, seed=0)
    with pytest.raises(ZeroDivisionError):
        train(agent, TransformReward(env, lambda reward: 1 / 0), 3)
    assert train(agent, env, 2).lengths.tolist() == [5, 5]


def test_evaluation_uses_fresh_episodes_and_reports_their_spread():
    class Fixed:
        def act(self, observation, info):
            return 0

        def observe(self, *result):
            pass

        def best_action(self, observation, stage, info):
            return 0

    env = table_env(random_table(0, ending=0), 5, noise=1)
    result = evaluate(Fixed(), env, 50, seed=1)
    assert result.stderr == pytest.approx(np.std(result.returns, ddof=1) / 50**0.5)
    assert not set(result.returns) & set(train(Fixed(), env, 50, seed=1).returns)


def test_the_bar_shows_only_when_wanted(capsys, monkeypatch):
    env = table_env(random_table(0), 5)
    agent = auto_agent(env, seed=0)
    train(copy.deepcopy(agent), env, 5)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    train(agent, env, 5, progress=True)
    assert "training" in capsys.readouterr().err


def test_bad_requests_are_named():
    env = table_env(random_table(0), 5)
    with pytest.raises(RekwireError, match="how long"):
        train(auto_agent(env), env)
    with pytest.raises(RekwireError, match="episodes is -1"):
        train(auto_agent(env), env, -1)
    with pytest.raises(RekwireError, match="not an agent"):
        train(env, auto_agent(env), 1)
    with pytest.raises(RekwireError, match="cannot be stepped"):
        train(auto_agent(env), rekwire.Task.of(env), 1)
