import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from structured import Truth, ring

import rekwire
from rekwire import KwikRmax, RekwireError, Task, models, planning


def trained(env, episodes, planner=None, **settings):
    agent = KwikRmax(env, models.Factored(env, **settings), planner, seed=0)
    rekwire.train(agent, env, episodes)
    return agent


@pytest.mark.parametrize("planner", [planning.Exact, planning.Projected])
@pytest.mark.parametrize("declared", [True, False])
def test_both_planners_come_near_the_optimum(planner, declared):
    env, truth = gymnasium.make("rekwire/SysAdmin-v0", machines=6), Truth(ring(6), 40)
    agent = trained(env, 15, planner(), parents=env.unwrapped.parents if declared else None)
    assert truth.score(agent.best_action, 1e-6) > 0.99 * truth.optimum
    assert agent.estimate(np.ones(6)) == pytest.approx(truth.optimum, rel=0.02)


def test_a_billion_states_are_no_obstacle():
    env = gymnasium.make("rekwire/SysAdmin-v0", machines=30)
    agent = trained(env, 40)
    assert agent.model.structure.parents == env.unwrapped.parents
    assert rekwire.evaluate(agent, env, 30, seed=0).mean > 23  # rebooting at random earns 17


def test_it_finds_a_hidden_parent_unless_limited():
    env = gymnasium.make("rekwire/SysAdmin-v0", machines=4, coupling=0.5)
    assert trained(env, 40).model.structure.parents == [[0, 3], [0, 1], [0, 1, 2], [0, 2, 3]]
    assert max(map(len, trained(env, 40, max_parents=2).model.structure.parents)) == 2


def test_it_finds_dependences_that_no_single_variable_shows():
    task = Task(spaces.MultiDiscrete([2] * 20, start=[5] * 20), spaces.Discrete(2), horizon=5)
    rng, rows = np.random.default_rng(0), []
    for bits, after in rng.integers(2, size=(1500, 2, 20)):
        action, after[0] = rng.integers(2), bits[3] ^ bits[7]
        reward = bits[9] + (bits[1] ^ action) + rng.normal(0, 0.3)
        rows.append((bits + 5, action, reward, after + 5, bool(bits[2] & bits[4])))
    agent = KwikRmax(task, models.Factored(task))
    agent.learn_from(rows)
    structure = agent.model.structure
    assert structure.parents == [[3, 7]] + [[]] * 19
    assert structure.end_parents == [2, 4]
    assert [scope for scope in structure.reward_scopes if len(scope) > 1] == [[1, "action"]]
    assert all(agent.best_action(row[0]) == 6 - row[0][1] for row in rows[:20])
    assert models.Factored(task, *structure).settings()["reward_scopes"] == structure.reward_scopes


def as_columns(name, sizes, **options):
    space = spaces.MultiDiscrete(sizes)
    env = gymnasium.make(name, **options)
    return gymnasium.wrappers.TransformObservation(env, lambda s: np.unravel_index(s, sizes), space)


def test_it_learns_a_grid_with_a_cliff_and_a_goal():
    env = as_columns("CliffWalking-v1", [4, 12], max_episode_steps=60)
    assert rekwire.evaluate(trained(env, 30), env, 1).mean == -13


def test_it_learns_a_lake_whose_rows_and_columns_are_not_independent():
    env = as_columns("FrozenLake-v1", [4, 4])
    assert rekwire.evaluate(trained(env, 250), env, 200, seed=0).mean > 0.6


def test_a_rare_reward_over_many_variables_is_not_smeared():
    task = Task(spaces.MultiBinary(5), spaces.Discrete(2), horizon=1)
    agent = KwikRmax(task, models.Factored(task))
    states = ring(5)[0]
    agent.learn_from([(s, a, 20.0 * a * s.all(), s, False) for s in states for a in (0, 1)] * 3)
    assert [agent.estimate(s) for s in states] == pytest.approx([0] * 31 + [20], abs=0.1)


def test_it_guesses_the_masks_of_states_it_never_saw():
    task = Task(spaces.MultiBinary(8), spaces.Discrete(2), horizon=2)
    agent = KwikRmax(task, models.Factored(task), action_mask=lambda bits, _: [1, bits[0]])
    rng, rows = np.random.default_rng(0), []
    for bits, after in rng.integers(2, size=(60, 2, 8)):
        action, after[0] = rng.integers(2) * bits[0], bits[0]
        rows.append((bits, action, float(action), after, False))
    agent.learn_from(rows)
    assert agent.estimate([0] * 8) == pytest.approx(0, abs=0.01)
    assert agent.estimate([1] * 8) == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parents": [[0], [1], [3]]}, r"parents\[2\] is 3; the limit is 2"),
        ({"parents": [[0], [1], [-1]]}, "at least 0"),
        ({"parents": [[0], [1]]}, "each of the 3 variables"),
        ({"parents": [0, 1, 2]}, "must be a list"),
        ({"parents": [[0], [1], ["action"]]}, "must be an integer"),
        ({"reward_scopes": [[3]]}, r"reward_scopes\[0\] is 3"),
        ({"end_parents": [5]}, "end_parents is 5"),
        ({"max_parents": 0}, "max_parents is 0"),
    ],
)
def test_bad_structure_is_refused(settings, message):
    with pytest.raises(RekwireError, match=message):
        models.Factored(rekwire.envs.SysAdmin(3), **settings)


def test_what_is_too_large_is_refused_at_once():
    env = rekwire.envs.SysAdmin(40)
    with pytest.raises(RekwireError, match="fewer parents"):
        models.Factored(env, [range(40)] * 40)
    with pytest.raises(RekwireError, match="Exact planner cannot"):
        KwikRmax(env, models.Factored(env), planning.Exact())
    with pytest.raises(RekwireError, match="bounded integer"):
        models.Factored(gymnasium.make("CartPole-v1"))
    with pytest.raises(RekwireError, match="few enough states"):
        KwikRmax(env, models.Factored(env), reward_range=(0, 1), distance=0).certificate()
