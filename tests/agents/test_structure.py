"""The default agent's search for structure, against exact dynamic programming."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from mdps import Exact, random_table, table_env
from ruled import as_columns, ruled
from structured import Truth, ring

import rekwire
from rekwire import KwikRmax, Task, auto_agent, models, train


def shop(horizon=12):
    """An order arrives a step later. Demand that the stock cannot meet is lost, at a cost."""

    def rule(stock, due, order, demand):
        left = np.maximum(stock - demand, 0)
        return (np.minimum(left + due, 19), order), -left - 6 * np.maximum(demand - stock, 0)

    return ruled((20, 5), 5, [1, 2, 3, 2, 1], rule, (4, 2), horizon, ["stock", "due"])


def test_it_finds_what_drives_an_inventory_and_beats_the_table():
    problem = shop()
    agent = auto_agent(problem.env, seed=0, names=problem.names)
    table = KwikRmax(problem.env, models.Adaptive(problem.env, generalise=False), seed=0)
    for each in agent, table:
        train(each, problem.env, steps=500)
    assert problem.score(agent) > 1.05 * problem.exact.optimum > problem.score(table)
    assert agent.estimate([4, 2]) == pytest.approx(problem.exact.optimum, rel=0.2)
    _, stock, due, reward = agent.describe().splitlines()
    assert stock.startswith("stock becomes stock + due, plus an amount that depends on stock")
    assert (due, reward) == ("due follows the action.", "The reward depends on stock.")
    assert "table" in table.describe()


def test_it_runs_a_ring_of_machines_long_before_it_has_seen_every_state():
    env, truth = gymnasium.make("rekwire/SysAdmin-v0", machines=7), Truth(ring(7), 40)
    agent = auto_agent(env, seed=0)
    train(agent, env, steps=400)
    assert truth.score(agent.best_action, 1e-5) > 0.97 * truth.optimum
    assert agent.model.tally.tried < 0.25 * truth.rewards.size


@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), outcomes=st.integers(1, 4))
def test_columns_with_no_structure_leave_the_tables_run_as_it_was(seed, outcomes):
    env = as_columns(table_env(random_table(seed, 36, 3, outcomes), 10), (4, 3, 3), 10).env
    agents = [KwikRmax(env, models.Adaptive(env, each), seed=seed) for each in (True, False)]
    np.testing.assert_array_equal(*(train(each, env, steps=300).returns for each in agents))
    assert agents[0].describe().startswith("No structure")


def test_one_exception_to_a_structure_is_found_and_used():
    """On a torus every move is alike, but for one that jumps to the prize."""

    def rule(x, y, action, _):
        jumps = (x == 5) & (y == 6) & (action == 0)
        after = np.where(jumps, 5, (x + 1 - action) % 8), np.where(jumps, 4, (y + action) % 8)
        return after, 1.0 * (x == 5) * (y == 4)

    problem = ruled((8, 8), 2, [1], rule, (0, 0), 20, None)
    agent = auto_agent(problem.env, seed=0)
    train(agent, problem.env, 5)
    assert agent.model.leader
    train(agent, problem.env, 25)
    assert problem.score(agent) == problem.exact.optimum == 4  # 2 without the jump


@pytest.mark.parametrize("name", ["CliffWalking-v1", "FrozenLake8x8-v1", "Taxi-v4"])
def test_numbered_places_are_not_taken_for_a_quantity(name):
    agent = auto_agent(env := gymnasium.make(name), seed=0)
    train(agent, env, steps=1100)
    assert agent.model.challenger is None


def test_a_lone_count_shares_its_changes_and_an_action_may_reset_it():
    def machine(age):
        run = [(1 / 3, min(age + wear, 79), -age / 10, False) for wear in range(3)]
        return [run, [(1, 0, -20, False)]]

    env = table_env(list(map(machine, range(80))), 40, starts=[1 / 60] * 60)
    agent, exact = auto_agent(env, seed=0, names=["age"]), Exact(env, 40)
    train(agent, env, steps=400)
    assert "age becomes age or a constant, by action" in agent.describe()
    assert exact.score(agent) > 1.03 * exact.optimum


@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1e-6, 1e6]), low=st.integers(-99, 10**9))
def test_logs_of_unbounded_counts_give_the_values_of_states_never_seen(seed, scale, low):
    task = Task(spaces.Box(-(2**62), 2**62, (2,), np.int64), spaces.Discrete(3), horizon=2)
    rng, agent = np.random.default_rng(seed), auto_agent(task)
    draws = [row for row in rng.integers([20, 20, 3], size=(300, 3)) if row[0] + row[1] != 19]
    agent.learn_from(
        ([low + x, y], a, scale * (x - 2 * y), [low + x + a - 1, y], False) for x, y, a in draws
    )
    for x in range(2, 18):
        assert agent.best_action([low + x, 19 - x]) == 2
        value = 2 * (x - 2 * (19 - x)) + 1
        assert agent.estimate([low + x, 19 - x]) == pytest.approx(scale * value, abs=scale * 0.2)


@pytest.mark.parametrize("discount", [None, 0.8])
def test_saving_and_looking_change_nothing(discount, tmp_path):
    env = shop().env
    plain, agent = (auto_agent(env, seed=1, discount=discount) for _ in range(2))
    expected, returns = train(plain, env, 16).returns, []
    for _ in range(4):
        returns += train(agent, env, 4).returns.tolist()
        agent.describe(), agent.support([3, 1]), agent.policy()([3, 1])
        rekwire.save(copy.deepcopy(agent), tmp_path / "agent")
        agent = rekwire.load(tmp_path / "agent")
    assert agent.model.leader
    assert returns == expected.tolist()


def test_promises_rest_on_the_counts_and_speak_of_the_structures_policy():
    problem = shop(horizon=3)

    def mask(observation, info):
        return sum(observation) + np.arange(5) <= max(9, sum(observation))

    agent = auto_agent(problem.env, seed=0, reward_range=(-24, 0), action_mask=mask)
    train(agent, problem.env, 60)
    assert agent.model.leader
    tally, certificate = agent.model.tally, agent.certificate()
    asked = tally.tabulate(lambda state, stage, _: agent.best_action(state.astype(int), stage))
    np.testing.assert_array_equal(agent.planner.policy(tally), asked)
    assert certificate.lower <= problem.score(agent) <= certificate.upper
    low, high = agent.value_interval([15, 0], 2)  # never seen, though the structure predicts it
    assert (low, high) == (-24, 0)


def test_structure_is_dropped_when_the_problem_changes():
    paid = [1.0]
    problem = ruled((6, 6), 2, [1], lambda x, y, a, _: ((y, x), paid[0] * a), (0, 1), 4, None)
    agent = auto_agent(problem.env, seed=0, reward_range=(0, 1))
    train(agent, problem.env, 30)
    assert agent.model.challenger
    paid[0] = 0.0
    train(agent, problem.env, 100)
    assert agent.refuted
    assert agent.model.challenger is None
