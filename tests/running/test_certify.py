import math

import gymnasium
import numpy as np
import pytest
from commands import refusal, result, run, said
from mdps import Scripted
from own_code import Corridor, corridor
from scipy import stats

import rekwire


def coin(chance=0.8):
    return Scripted(lambda action, stage, rng: (0, float(rng.random() < chance), True, False))


def paying(*rewards):
    """An episode pays these in turn, whatever is done."""
    return Scripted(
        lambda action, stage, rng: (0, rewards[stage], stage + 1 == len(rewards), False)
    )


def idle(observation, stage):
    return 0


def test_the_bounds_are_false_no_more_often_than_delta_and_not_much_less():
    env = Scripted(lambda action, stage, rng: (0, rng.exponential(), True, False))
    proofs = [rekwire.certify(idle, env, 12, seed, (0, 100), delta=0.3) for seed in range(150)]
    assert 10 < sum(proof.lower > 1 for proof in proofs) <= 45
    assert 10 < sum(proof.floor(0.5) > math.log(2) for proof in proofs) <= 45


def test_it_rests_on_the_episodes_of_evaluate_and_on_none_of_training():
    agent = rekwire.auto_agent(env := coin(), seed=0, horizon=1, return_range=(0, 1), delta=0.2)
    assert not hasattr(rekwire.train(agent, env, 20), "proof")
    evaluation = rekwire.evaluate(agent, env, 60, seed=1)
    wins = evaluation.returns.sum()
    assert evaluation.proof.lower == pytest.approx(stats.beta.ppf(0.2, wins, 61 - wins))
    proof = rekwire.certify(agent, env, 60, seed=1)
    assert proof.lower == pytest.approx(stats.beta.ppf(0.05, wins, 61 - wins))
    assert "With 80% confidence, the mean return is at least 0." in repr(evaluation)
    assert not hasattr(evaluation[:10], "proof")
    assert agent.episodes == 20


def test_a_floor_needs_no_range_but_enough_episodes():
    proof = rekwire.certify(idle, paying(-2, -3), 29)
    assert (proof.lower, proof.floor(0.9), proof.floor(0.91)) == (-math.inf, -5, -math.inf)
    assert "90% of episodes earn -5 or more. A bound on the mean needs return_range" in str(proof)
    assert "70% of episodes" in str(rekwire.certify(idle, paying(1), 10))
    assert "too few" in str(rekwire.certify(idle, paying(1), 1))
    assert rekwire.certify(idle, paying(1), 2, return_range=(-4, 1)).floor(0.9) == -4


def test_a_policy_is_played_as_its_agent_is():
    agent = rekwire.auto_agent(env := corridor(), seed=0)
    rekwire.train(agent, env, 10)
    assert rekwire.certify(agent.policy(), env, 30).floor(0.9) == -3
    assert rekwire.certify(lambda cell, stage: int(stage > 1), env, 30).floor(0.9) == -5


@pytest.mark.parametrize(
    ("options", "limit", "expected"),
    [
        ({"return_range": (-2, 2)}, 4, (-2, 2)),
        ({"reward_range": (-1, 1)}, 4, (-4, 4)),
        ({"reward_range": (-1, 1), "horizon": 3}, 4, (-3, 3)),
        # These ranges are of other sums: discounted ones, or those of longer episodes.
        ({"return_range": (-2, 2), "discount": 0.5}, 4, None),
        ({"return_range": (-2, 2), "discount": 0.5, "reward_range": (-1, 1)}, 4, (-4, 4)),
        ({"return_range": (0, 2)}, 1, None),
    ],
)
def test_a_declared_range_serves_only_for_the_sum_that_it_speaks_of(options, limit, expected):
    env = paying(-1, 1, 1, 0)
    agent = rekwire.auto_agent(gymnasium.wrappers.TimeLimit(env, 4), **options)
    proof = rekwire.certify(agent, gymnasium.wrappers.TimeLimit(env, limit), 2)
    assert proof.return_range == expected
    assert proof.returns[0] == [-1, 0, 1, 1][proof.steps - 1]


def test_a_refuted_declaration_is_not_used():
    agent = rekwire.auto_agent(env := paying(2), horizon=1, reward_range=(0, 1))
    with pytest.raises(rekwire.RekwireError):
        rekwire.train(agent, env, 1)
    assert rekwire.certify(agent, coin(), 5).lower == -math.inf
    assert rekwire.certify(agent, env, 5, return_range=(0, 2)).lower == pytest.approx(2 * 0.05**0.2)


@pytest.mark.parametrize("earned", [-0.5, 1.5])
def test_a_return_outside_the_range_is_refused_and_the_episodes_are_kept(earned):
    with pytest.raises(ValueError, match=f"Episode 1 earned {earned}, outside .* 0 to 1") as caught:
        rekwire.certify(idle, paying(earned), 30, return_range=(0, 1))
    assert (caught.value.proof.lower, caught.value.proof.floor(0.9)) == (-math.inf, earned)
    evaluation = rekwire.evaluate(idle, paying(earned), 3, return_range=(0, 1))
    assert (evaluation.mean, evaluation.proof.lower) == (earned, -math.inf)


def test_rounding_does_not_refute_a_range():
    assert rekwire.certify(idle, paying(*[np.float32(0.1)] * 10), 3, return_range=(0, 1)).lower > 0


def test_an_agent_that_is_trained_meanwhile_proves_nothing():
    def step(action, stage, rng):
        rekwire.train(agent, paying(1), 1)
        return 0, 1.0, True, False

    agent = rekwire.auto_agent(paying(1), horizon=1)
    assert rekwire.certify(agent, Scripted(step), 5).floor(0.3) == -math.inf


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"return_range": (1, 0)}, "low end"),
        ({"return_range": (0, math.inf)}, "finite"),
        ({"delta": 1}, "delta"),
        ({"episodes": 0}, "episodes"),
        ({"agent": lambda observation: 0}, "function of"),
        ({"agent": "policy.rekwire"}, "not an agent"),
    ],
)
def test_bad_input_is_refused_before_any_episode(arguments, words, monkeypatch):
    monkeypatch.setattr(Corridor, "resets", 0)
    with pytest.raises(rekwire.RekwireError, match=words):
        rekwire.certify(**{"agent": idle, "env": corridor()} | arguments)
    assert Corridor.resets == 0


def test_the_commands_print_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = "train own_code:corridor --episodes 30 --return-range -10 0 --out run"
    # All 30 episodes earn -3, and the bound is -10 + 7 * 0.05^(1/30).
    assert "mean return is at least -3.666, and at least 90% of episodes earn -3 " in said(train)
    assert result(f"{train} --resume")["proof"] is None
    evaluate = "evaluate run --env own_code:corridor --episodes 10"
    assert result(f"{evaluate} --delta 0.5")["proof"]["lower"] == pytest.approx(-10 + 7 * 0.5**0.1)
    dearer = f"{evaluate} --env-arg cost=2"
    assert "earn -6 or more. A bound on the mean needs --return-range" in said(dearer)
    assert result(f"{dearer} --return-range -20 0")["proof"]["return_range"] == [-20, 0]
    assert "Episode 1 earned -6, outside" in refusal(f"{dearer} --return-range -5 0")
    assert "the policy earned -6" in run(f"{dearer} --return-range -5 0").out
