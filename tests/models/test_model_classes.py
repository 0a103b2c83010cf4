"""What is particular to the aggregated, linear and candidate models."""

import gymnasium
import numpy as np
import pytest
from mdps import Exact, random_table, table_env
from structured import Truth, corridor

import rekwire
from rekwire import KwikRmax, RekwireError, models


def trained(env, model, episodes, **options):
    agent = KwikRmax(env, model, seed=0, **options)
    rekwire.train(agent, env, episodes)
    return agent


def test_aggregation_learns_from_states_that_never_repeat():
    env = gymnasium.make("rekwire/ContCombLock-v0")
    agent = trained(env, models.Aggregated(env, lambda x: int(20 * x[0])), 50)
    assert rekwire.evaluate(agent, env, 20, seed=0).terminated.all()


@pytest.mark.parametrize("tilt", [0.0, 0.4])
def test_refining_splits_the_clusters_that_need_it(tilt):
    env = gymnasium.make("rekwire/NoisyCorridor-v0", length=3, lanes=4, tilt=tilt)
    truth = Truth(corridor(3, 4, tilt), 40)
    agent = trained(env, models.Aggregated(env, env.unwrapped.cluster, refine=True), 150)
    assert truth.score(agent.best_action) > truth.optimum - 0.5
    assert bool(agent.model.split_states) == bool(tilt)


def test_a_bad_cluster_is_refused_and_nothing_is_learned():
    env = table_env(random_table(0), 5)
    agent = KwikRmax(env, models.Aggregated(env, lambda state: state, count=2))
    agent.act(0)
    with pytest.raises(RekwireError, match=r"cluster\(observation\) is 4"):
        agent.observe(4, 1.0, False, False)
    assert agent.support(0) == 0
    agent.observe(1, 1.0, False, False)
    assert agent.support(0) > 0


def test_a_linear_mdp_is_learned_in_fewer_steps_than_it_has_pairs():
    rng, states = np.random.default_rng(0), 300
    features, laws = rng.dirichlet([0.3] * 3, (states, 4)), rng.dirichlet([0.02] * states, 3)
    rewards, moves = features @ [0.0, 0.3, 1.0], features @ laws
    table = [
        [
            [(p, to, rewards[s, a], False) for to, p in enumerate(moves[s, a]) if p > 1e-9]
            for a in range(4)
        ]
        for s in range(states)
    ]
    env = table_env(table, 5)
    agent = trained(env, models.LinearMdp(env, lambda s, a: features[s, a]), 60)
    truth = Exact(env, 5)
    assert truth.score(agent) > 0.99 * truth.optimum
    assert agent.estimate(0) == pytest.approx(truth.optimum, rel=0.03)


def test_a_linear_mdp_takes_continuous_states():
    env = gymnasium.make("rekwire/ContCombLock-v0")
    agent = trained(env, models.LinearMdp(env, rekwire.features.Rbf(env, centers=4)), 80)
    assert rekwire.evaluate(agent, env, 20, seed=0).terminated.all()


def lakes(*rates):
    return [gymnasium.make("FrozenLake-v1", success_rate=rate).unwrapped.P for rate in rates]


def test_the_wrong_candidates_are_eliminated():
    env = gymnasium.make("FrozenLake-v1")
    agent = trained(env, models.Candidates(env, lakes(1, 0.7, 1 / 3, 0.1)), 40, distance=0)
    assert agent.model.survivors == [2]
    assert Exact(env, 100).score(agent) == pytest.approx(0.744190)


def test_candidates_that_differ_only_in_a_distant_reward_are_told_apart():
    def chain(prize):
        steps = [[[(1, 0, 0.1, True)], [(1, s + 1, 0, False)]] for s in range(9)]
        return [*steps, [[(1, 0, prize, True)]] * 2]

    env = table_env(chain(1), 12)
    agent = trained(env, models.Candidates(env, [chain(0)] * 20 + [chain(1)]), 15)
    assert agent.model.survivors == [20]


def test_a_refuted_distance_is_an_error_and_ends_all_promises():
    env = gymnasium.make("FrozenLake-v1")
    agent = KwikRmax(env, models.Candidates(env, lakes(1, 0.8)), reward_range=(0, 1), distance=0.01)
    with pytest.raises(RekwireError, match="rules out every candidate"):
        rekwire.train(agent, env, 200, seed=0)
    rekwire.train(agent, env, 50, seed=0)
    assert agent.value_interval(0) == (-np.inf, np.inf)


def test_without_a_distance_the_nearest_candidate_is_kept():
    env = gymnasium.make("FrozenLake-v1")
    assert trained(env, models.Candidates(env, lakes(1, 0.8, 0.45)), 100).model.survivors[0] == 2


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ([(0.9, 0, 0, False)], r"candidate 1, .* state 0 and action 0 sum to 0\.9"),
        ([], "sum to 0"),
        ([(1.5, 0, 0, False), (-0.5, 0, 0, True)], "negative probability"),
        ([(1, 1, 0, False)], "next state 1"),
        ([(1, 0, np.nan, False)], "not finite"),
        ([(1, 0)], "must be a list of tables"),
    ],
)
def test_bad_candidates_are_refused(outcomes, message):
    good = [[[(1, 0, 0, False)]]]
    with pytest.raises(RekwireError, match=message):
        models.Candidates(table_env(good, 5), [good, [[outcomes]]])
