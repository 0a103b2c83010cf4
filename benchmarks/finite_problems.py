"""Finite problems of many kinds, each with a table for exact scoring."""

import sys
from pathlib import Path

import gymnasium
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import guarded
from mdps import Exact, random_table, table_env

__all__ = ["PROBLEMS", "DeepSea", "Exact", "guarded", "random_table", "sepsis", "table_env"]


def river(length=12, horizon=60):
    """A trickle of reward downstream; a prize on every step at the top, against the current."""

    def state(s):
        down, up, prize = max(s - 1, 0), min(s + 1, length - 1), float(s == length - 1)
        swim = [(0.35, up, prize, False), (0.6, s, prize, False), (0.05, down, 0.0, False)]
        return [[(1.0, down, 0.005 * (s == 0), False)], swim]

    return table_env([state(s) for s in range(length)], horizon)


def lure(length=25, slip=0.1, scale=1000.0):
    """Quitting pays a little at once. Each step towards the prize costs, and may slip back."""
    rng = np.random.default_rng(0)

    def state(s):
        last = s == length - 1
        forward = (1 - slip, min(s + 1, length - 1), scale * (10 if last else -0.1), last)
        actions = [
            [(1.0, s, scale, True)],
            [forward, (slip, max(s - 1, 0), -0.1 * scale, False)],
            [(1.0, 0, 0.0, False)],
        ]
        return [actions[i] for i in rng.permutation(3)]

    return table_env([state(s) for s in range(length)], 2 * length)


def bandit():
    """Ten arms that pay 0 or 1."""
    chances = [0.1, 0.3, 0.2, 0.5, 0.35, 0.7, 0.15, 0.4, 0.55, 0.25]
    return table_env([[[(p, 0, 1.0, True), (1 - p, 0, 0.0, True)] for p in chances]], 1)


def lottery():
    """A sure 1, or 20 one time in five."""
    return table_env([[[(1.0, 0, 1.0, True)], [(0.2, 0, 20.0, True), (0.8, 0, 0.0, True)]]], 1)


def inventory(size=10):
    """Order stock against Poisson-like demand, at a cost for ordering and for holding."""
    demand = [0.1, 0.2, 0.3, 0.2, 0.1, 0.1]

    def order(stock, amount):
        held = min(stock + 2 * amount, size)
        cost = 3.0 * (amount > 0) + 2 * amount + 0.2 * held
        return [(p, max(held - d, 0), 3 * min(d, held) - cost, False) for d, p in enumerate(demand)]

    return table_env([[order(s, a) for a in range(5)] for s in range(size + 1)], 30)


def windy_grid(side=10, slip=0.2):
    """Costs only: cross a slippery grid with a few pits."""
    pits = set(np.random.default_rng(1).choice(np.arange(5, side * side - 5), side, replace=False))
    moves = [(0, 1), (1, 0), (0, -1), (-1, 0)]

    def land(s, move, p):
        row, column = (
            min(max(x + d, 0), side - 1) for x, d in zip(divmod(s, side), move, strict=True)
        )
        t = row * side + column
        return p, t, -10.0 if t in pits else -1.0, t == side * side - 1

    def act(s, a):
        return [land(s, m, slip / 4 + (1 - slip) * (i == a)) for i, m in enumerate(moves)]

    return table_env([[act(s, a) for a in range(4)] for s in range(side * side)], 100)


class DeepSea(gymnasium.Env):
    """bsuite's own deep_sea, with its one-hot picture turned into a number (N² when blank)."""

    def __init__(self, size, deterministic):
        from bsuite.environments import deep_sea

        self.inner = deep_sea.DeepSea(size, deterministic, seed=0, mapping_seed=42)
        self.observation_space = gymnasium.spaces.Discrete(size * size + 1)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self._number(self.inner.reset().observation), {}

    def step(self, action):
        step = self.inner.step(action)
        return self._number(step.observation), step.reward, step.last(), False, {}

    def _number(self, picture):
        cell = int(picture.argmax())
        return cell if picture.flat[cell] else picture.size


def sepsis():
    """ICU-Sepsis, and a function that gives the exact chance of survival under best_action."""
    import icu_sepsis  # noqa: F401

    env, live = gymnasium.make("Sepsis/ICU-Sepsis-v2"), 713
    tables = env.unwrapped.dynamics

    def score(agent):
        # Episodes last ten steps or so, so of 500 stages only the policy of the first matters.
        moves = tables["tx_mat"][np.arange(live), [agent.best_action(s) for s in range(live)]]
        survival = np.linalg.solve(np.eye(live) - moves[:, :live], moves[:, 714])
        return float(tables["d_0"][:live] @ survival)

    return env, score


def _gym(name, limit=None, **arguments):
    return lambda: gymnasium.make(name, max_episode_steps=limit, **arguments)


# name: (factory, episodes)
PROBLEMS = {
    "FrozenLake-v1": (_gym("FrozenLake-v1"), 200),
    "CliffWalking-v1, slippery": (_gym("CliffWalking-v1", 150, is_slippery=True), 40),
    "Taxi-v4, rainy": (_gym("Taxi-v4", is_rainy=True), 80),
    "river": (river, 60),
    "lure": (lure, 200),
    "bandit": (bandit, 400),
    "lottery": (lottery, 100),
    "inventory": (inventory, 60),
    "windy grid": (windy_grid, 80),
    "random, 20 outcomes": (lambda: table_env(random_table(1, 20, 4, 20, ending=0), 20), 200),
    "random, noisy rewards": (
        lambda: table_env(random_table(2, 30, 3, 2, (-1, 1), 0.02), 25, noise=1.0),
        100,
    ),
}
