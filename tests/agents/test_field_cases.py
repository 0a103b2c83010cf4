"""Faults that users of other libraries report. Each case has a right answer worked by hand."""

import json
import pickle
import subprocess
import sys
import zipfile

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation, TransformReward
from mdps import Exact, TableEnv, table_env

import rekwire
from rekwire import RekwireError, auto_agent, evaluate, train


def trained(env, episodes=40, **options):
    agent = auto_agent(env, seed=0, **options)
    train(agent, env, episodes)
    return agent


def corridor(length=5):
    """Right leads to a prize of 1; left goes back a cell."""
    return [
        [
            [(1.0, max(s - 1, 0), 0.0, False)],
            [(1.0, min(s + 1, length - 1), float(s == length - 1), s == length - 1)],
        ]
        for s in range(length)
    ]


@pytest.mark.parametrize(("options", "value"), [({"discount": 0.9}, 10), ({}, 5)])
def test_a_time_limit_is_no_ending(options, value):
    env = table_env([[[(1.0, 0, 1.0, False)]]], 5)
    agent = trained(env, reward_range=(0, 1), deterministic=True, **options)
    assert agent.estimate(0) == pytest.approx(value)
    assert agent.value(0) == pytest.approx(value)
    assert ("discounted by 0.9" if options else "within 5 steps") in repr(agent)


def test_ending_belongs_to_the_transition():
    env = table_env([[[(1.0, 0, 1.0, True)], [(1.0, 0, 0.2, False)]]], 10)
    agent = trained(env)
    assert agent.estimate(0) == pytest.approx(2.8)
    assert evaluate(agent, env, 2).mean == pytest.approx(2.8)


def test_discrete_need_not_start_at_zero():
    taken = set()
    env = table_env(
        [[[(1.0, (s + 1) % 4, float(a == 0), False)] for a in range(3)] for s in range(4)], 8
    )
    env = TransformObservation(env, lambda s: s + 10, spaces.Discrete(4, start=10))
    env = TransformAction(env, lambda a: taken.add(a) or a + 1, spaces.Discrete(3, start=-1))
    agent = trained(env)
    assert taken == {-1, 0, 1}
    assert [agent.best_action(s) for s in range(10, 14)] == [-1] * 4


@pytest.mark.parametrize(
    ("space", "form"),
    [
        (spaces.Tuple([spaces.Discrete(2)] * 2), tuple),
        (
            spaces.Dict(x=spaces.Discrete(2), y=spaces.Discrete(2)),
            lambda cell: {"y": cell[1], "x": cell[0]},
        ),
        (spaces.MultiDiscrete([2, 2]), np.array),
        (spaces.MultiDiscrete([2, 2], start=[-3, 7]), lambda cell: np.add(cell, [-3, 7])),
        (spaces.MultiBinary(2), np.int8),
        (spaces.Box(0, 1, (2,), np.int64), np.array),
    ],
)
def test_finite_spaces_in_every_form(space, form, tmp_path):
    env = TransformObservation(table_env(corridor(4), 6), lambda s: form(divmod(s, 2)), space)
    rekwire.save(trained(env), tmp_path / "agent")
    agent = rekwire.load(tmp_path / "agent")
    assert len(agent.model.tally) == agent.task.observations.count == 4
    assert agent.task.observation_space == space
    assert evaluate(agent, env, 1).mean == 1


def test_a_reused_observation_array_changes_nothing():
    shared, space = np.zeros(1, np.int64), spaces.Box(0, 4, (1,), np.int64)
    returns = []
    for form in (lambda s: np.array([s]), lambda s: shared.fill(s) or shared):
        env = TransformObservation(table_env(corridor(), 12), form, space)
        returns.append(train(auto_agent(env, seed=0), env, 15).lengths.tolist())
    assert returns[0] == returns[1]
    assert min(returns[0]) == 5


class Forbidding(TableEnv):
    def __init__(self):
        super().__init__([[[(1.0, 0, reward, False)] for reward in (0.1, 1.0, 0.5)]])

    def step(self, action):
        assert action != 1
        return super().step(action)


class MaskInInfo(Forbidding):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": np.int8([1, 0, 1])}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.int8([1, 0, 1])}


class MaskByMethod(Forbidding):
    def action_masks(self):
        return [True, False, True]


@pytest.mark.parametrize("kind", [MaskInInfo, MaskByMethod, Forbidding])
def test_masks_hold_in_training_evaluation_and_after_loading(kind, tmp_path):
    env = TimeLimit(kind(), 4)
    own = {"action_mask": lambda observation, info: [1, 0, 1]} if kind is Forbidding else {}
    rekwire.save(trained(env, reward_range=(0, 1), deterministic=True, **own), tmp_path / "agent")
    agent = rekwire.load(tmp_path / "agent", **own)
    assert agent.best_action(0) == 2
    assert evaluate(agent, env, 3).mean == agent.value(0) == agent.certificate().upper == 2


def test_no_time_limit_means_a_stated_one():
    env = gymnasium.make("CliffWalking-v1")
    result = evaluate(auto_agent(env, seed=0), env, 2)
    assert (result.cut, result.lengths.tolist()) == (2, [1000, 1000])
    assert evaluate(trained(env, 20), env, 1).mean == -13


def test_a_run_resumes_in_a_new_process_and_leaves_global_randomness_alone(tmp_path):
    env, before = gymnasium.make("FrozenLake-v1"), pickle.dumps(np.random.get_state())  # noqa: NPY002
    whole = auto_agent(env, seed=7)
    lengths = train(whole, env, 200, seed=7).lengths
    half = auto_agent(env, seed=7)
    train(half, env, 100, seed=7)
    rekwire.save(half, tmp_path / "half")
    code = (
        "import sys, gymnasium, rekwire; agent = rekwire.load(sys.argv[1]);"
        "history = rekwire.train(agent, gymnasium.make('FrozenLake-v1'), 100, seed=7);"
        "print([history.lengths.tolist(), agent.estimate(0)])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "half"])
    assert json.loads(printed) == [lengths[100:].tolist(), whole.estimate(0)]
    assert len(set(lengths)) > 10
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_pickles_half_files_and_newer_formats_are_refused(tmp_path):
    path = tmp_path / "agent"
    rekwire.save(trained(table_env(corridor(), 9)), path)
    for content in (pickle.dumps({"q": 1}), path.read_bytes()[:-200], b""):
        path.write_bytes(content)
        with pytest.raises(RekwireError, match="damaged"):
            rekwire.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("rekwire.json", '{"format": 99}')
    with pytest.raises(RekwireError, match="newer rekwire"):
        rekwire.load(path)


@pytest.mark.parametrize(
    "space", [spaces.Discrete(10**12), spaces.Box(-np.inf, np.inf, (), np.int64)]
)
def test_memory_follows_the_states_visited(space, tmp_path):
    env = TransformObservation(table_env(corridor(50), 60), lambda s: s * 1999, space)
    agent = trained(env, 60)
    rekwire.save(agent, tmp_path / "agent")
    assert evaluate(agent, env, 1).mean == 1
    assert (tmp_path / "agent").stat().st_size < 100_000


def test_optimism_holds_for_costs():
    env = table_env([[[(1.0, 0, -2.0, True)], [(1.0, 0, -1.0, True)]]], 10)
    agent = auto_agent(env, seed=0, reward_range=(-2, -1), epsilon=0.1)
    assert agent.value_interval(0) == (-20, -1)
    train(agent, env, 2500)
    assert agent.best_action(0) == 1
    assert agent.estimate(0) == pytest.approx(-1)
    assert agent.value(0) == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_range": (0, 1)}, r"reward 100\.0 is outside reward_range=\(0\.0, 1\.0\)"),
        ({"reward_range": (0, 100), "return_range": (0, 1)}, "outside return_range"),
    ],
)
def test_a_false_range_is_an_error_and_voids_all_promises(options, message, tmp_path):
    env = TransformReward(table_env(corridor(), 9), lambda reward: 100 * reward)
    agent = auto_agent(env, seed=0, **options)
    with pytest.raises(ValueError, match=message):
        train(agent, env, 50)
    rekwire.save(agent, tmp_path / "agent")
    for survivor in (agent, rekwire.load(tmp_path / "agent")):
        assert survivor.value_interval(0) == (-np.inf, np.inf)
        with pytest.raises(RekwireError, match=message):
            survivor.certificate()


@pytest.mark.parametrize(
    ("observation", "reward", "message"),
    [
        (1, np.nan, "reward is nan"),
        (1, np.inf, "reward is inf"),
        (1, "1", "reward is '1'"),
        (16, 0, "observation 16 is outside"),
        (1.5, 0, "observation 1.5 is outside"),
        (np.nan, 0, "observation nan is not finite"),
        ([1, 2], 0, "does not fit"),
    ],
)
def test_a_bad_step_is_refused_and_leaves_no_trace(observation, reward, message):
    env = gymnasium.make("FrozenLake-v1")
    upset, calm = trained(env), trained(env)
    for agent in (upset, calm):
        agent.act(0)
        if agent is upset:
            with pytest.raises(RekwireError, match=message):
                agent.observe(observation, reward, False, False)
        agent.observe(1, 0.0, False, True)
        train(agent, env, 20)
    assert upset.estimate(0) == calm.estimate(0)
    assert Exact(env, 100).score(upset) == Exact(env, 100).score(calm)
