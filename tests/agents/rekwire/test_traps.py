"""Problems built to draw a false promise, each within the stated assumptions."""

import numpy as np
import pytest
from gymnasium import spaces
from mdps import Exact, table_env

import rekwire
from rekwire import KwikRmax, Rekwire, Task, models

SURE = {"reward_range": (0, 1), "distance": 0, "deterministic": True, "seed": 0}


def late_fountain():
    """State 2 pays 1 for ever, but is reached with one step left: no episode earns more than 1."""
    return table_env([[[(1, 1, 0.0, False)]], [[(1, 2, 0.0, False)]], [[(1, 2, 1.0, False)]]], 3)


def require_true_intervals(agent, env):
    for (stage, state), truth in np.ndenumerate(Exact(env, 3).values()[:3]):
        low, high = agent.value_interval(state, stage)
        assert low - 1e-6 <= truth <= high + 1e-6


@pytest.mark.parametrize("basis", [np.eye(3), np.array([[1.0, 0], [1, 1], [1, 2]])])
def test_return_range_does_not_bind_a_regression_on_other_stages(basis):
    """At stage 1 the values are 0, 1 and 2, a line that cutting the last to 1 would bend."""
    env, distance = late_fountain(), 0.25 * (basis.shape[1] == 2)
    options = SURE | {"return_range": (0, 1), "distance": distance}
    agent = Rekwire(env, lambda state, _: basis[state], **options)
    rekwire.train(agent, env, 5)
    require_true_intervals(agent, env)
    low, high = agent.value_interval(0)
    assert 0 <= low <= high <= 1
    assert distance or agent.value(2) == pytest.approx(3)


@pytest.mark.parametrize(
    "build",
    [
        lambda env: models.Candidates(env, [env.unwrapped.P]),
        lambda env: models.Aggregated(env, int, 3),
        lambda env: models.LinearMdp(env, lambda state, _: np.eye(3)[state]),
        models.Factored,
        models.Tabular,
    ],
)
def test_return_range_does_not_bind_a_model_on_other_stages(build):
    env = late_fountain()
    agent = KwikRmax(env, build(env), reward_range=(0, 1), return_range=(0, 1), distance=0, seed=0)
    rekwire.train(agent, env, 50)
    require_true_intervals(agent, env)
    assert agent.value_interval(0)[1] == agent.certificate().upper == 1


def by_action(state, action):
    """Action 1 pays 1, and action 0 nothing."""
    return np.eye(2)[action]


def test_a_mask_may_depend_on_the_stage_when_stages_are_kept_apart():
    agent = Rekwire(
        Task(spaces.Discrete(1), spaces.Discrete(2), 3), by_action, stationary=False, **SURE
    )
    masks = [{"action_mask": mask} for mask in ([1, 1], [1, 1], [1, 0], [1, 0])]
    for stage in list(range(3)) * 30:
        agent.observe(0, agent.act(0, masks[stage]), False, False, masks[stage + 1])
    assert [agent.value(0, stage) for stage in range(3)] == pytest.approx([2, 1, 0], abs=1e-4)


def test_a_log_does_not_allow_what_a_mask_forbids():
    def features(state, action):
        return [state == 0, state > 0 and action == 0, state > 0 and action == 1]

    agent = Rekwire(Task(spaces.Discrete(3), spaces.Discrete(2), 2), features, **SURE)
    agent.learn_from([(0, 0, 0.0, 1, False), (2, 0, 0.0, 2, True), (2, 1, 1.0, 2, True)])
    agent.observe(1, agent.act(1, {"action_mask": [1, 0]}), True, False)
    low, high = agent.value_interval(0)
    assert low <= 0 <= high < 1e-4


def test_a_cluster_does_not_speak_for_a_member_with_another_mask():
    env = table_env([[[(1, 0, 0.0, True)], [(1, 0, 1.0, True)]]] * 2, 1)
    agent = KwikRmax(
        env, models.Aggregated(env, lambda _: 0, 1), reward_range=(0, 1), distance=0, seed=0,
        action_mask=lambda state, _: [True, state == 0],
    )  # fmt: skip
    rekwire.train(agent, env, 300)
    assert agent.value_interval(1)[0] <= 0 < agent.value_interval(0)[0]


def test_large_integers_that_differ_by_one_contradict_deterministic():
    agent = Rekwire(Task(spaces.Discrete(10**8), spaces.Discrete(2), 1), by_action, **SURE)
    agent.act(0)
    agent.observe(10**7, 0.0, False, False, action=0)
    agent.act(0)
    with pytest.raises(rekwire.RekwireError, match="deterministic"):
        agent.observe(10**7 + 1, 0.0, False, False, action=0)


def test_the_printed_rule_does_not_guess_against_a_known_value():
    env = table_env([[[(1, 0, 1.0, False)]]], 5)
    agent = Rekwire(env, lambda *_: [1.0], backup="paper", discount=0.9, **SURE)
    rekwire.train(agent, env, 2)
    assert [agent.estimate(0), agent.value(0)] == pytest.approx([10, 10], abs=1e-4)
