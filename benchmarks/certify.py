"""How often the bounds of `certify` are false, and how much they give away."""

import gymnasium
import numpy as np
from finite_problems import Exact
from harness import arguments, table
from scipy import stats

import rekwire

SHARE = 0.9
# Each law of returns, and the range that is declared for it.
LAWS = {
    "1 with chance 0.5, else 0": (stats.bernoulli(0.5), (0, 1)),
    "1 with chance 0.89, else 0": (stats.bernoulli(0.89), (0, 1)),
    "1 with chance 0.05, else 0": (stats.bernoulli(0.05), (0, 1)),
    "−100 with chance 0.03, else 0": (
        stats.rv_discrete(values=([-100, 0], [0.03, 0.97])),
        (-100, 0),
    ),
    "Beta(5, 0.3), with a long tail below": (stats.beta(5, 0.3), (0, 1)),
    "lognormal, σ = 1.5, with a long tail above": (stats.lognorm(1.5), (0, 1e9)),
}


class Lottery(gymnasium.Env):
    """Episodes of one step, which pay `returns` in turn."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, returns):
        self.returns = iter(returns.astype(float).tolist())

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, next(self.returns), True, False, {}


def coverage(runs):
    for seed, (name, (law, bounds)) in enumerate(LAWS.items()):
        for episodes in (30, 100):
            env = Lottery(law.rvs(size=runs * episodes, random_state=seed))
            proofs = [
                rekwire.certify(lambda *_: 0, env, episodes, return_range=bounds, progress=False)
                for _ in range(runs)
            ]
            lowers, floors = np.array([(p.lower, p.floor(SHARE)) for p in proofs]).T
            reached = law.sf(np.nextafter(floors, -np.inf))
            false = np.count_nonzero(lowers > law.mean()), np.count_nonzero(reached < SHARE)
            yield name, episodes, float(law.mean()), float(np.median(lowers)), *false


def lake(seeds):
    env = gymnasium.make("FrozenLake8x8-v1")
    exact, rows = Exact(env, 200), []
    for seed in range(seeds):
        agent = rekwire.auto_agent(env, seed=seed, return_range=(0, 1))
        rekwire.train(agent, env, 100)
        rows.append((exact.score(agent), rekwire.certify(agent, env, seed=seed).lower))
    values, lowers = np.array(rows).T
    spread = f"{np.median(lowers):.3f} ({lowers.min():.3f} to {lowers.max():.3f})"
    yield seeds, float(np.median(values)), spread, (lowers >= 0.8).sum(), (lowers > values).sum()


if __name__ == "__main__":
    options = arguments(__doc__, ("coverage", "lake"))
    if "coverage" in options.parts:
        runs = 100 if options.quick else 1000
        header = "returns", "episodes", "mean", "median lower", "false lower", "false floor"
        table(f"{runs:,} runs at δ = 0.05", header, coverage(runs))
    if "lake" in options.parts:
        header = "seeds", "median value", "lower", "at least 0.8", "false"
        table("FrozenLake8x8-v1", header, lake(3 if options.quick else 20))
