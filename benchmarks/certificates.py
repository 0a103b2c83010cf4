"""How soon certificates close, and whether they are true."""

import time

import gymnasium
import numpy as np
from finite_problems import Exact, random_table, table_env
from harness import arguments, table

import rekwire


def lake(seeds):
    env = gymnasium.make("FrozenLake-v1")
    exact = Exact(env, 100)
    for label, extra in (("both ranges", {"return_range": (0, 1)}), ("reward_range only", {})):
        counts, true, started = [], 0, time.process_time()
        for seed in range(seeds if extra else (seeds + 1) // 2):
            agent = rekwire.auto_agent(env, seed=seed, reward_range=(0, 1), **extra)
            counts.append(len(rekwire.train(agent, env, until_gap=0.1)))
            bounds = agent.certificate()
            true += bounds.lower <= exact.score(agent) and exact.optimum <= bounds.upper
        seconds = (time.process_time() - started) / len(counts)
        spread = f"{min(counts):,} to {max(counts):,}"
        yield label, f"{np.median(counts):,.0f}", spread, f"{true} of {len(counts)}", seconds


def random_problem(seed):
    """3 to 8 states, 2 or 3 actions, maybe with noisy rewards, random starts or a discount."""
    rng = np.random.default_rng([seed, 1])
    states, horizon = int(rng.integers(3, 9)), int(rng.integers(3, 11))
    low, noise = rng.choice([-1.0, 0.0]), rng.choice([0.0, 0.2])
    shape = states, int(rng.integers(2, 4)), int(rng.integers(1, 4))
    starts = rng.dirichlet(np.ones(rng.choice([1, states]))).tolist()
    env = table_env(random_table(seed, *shape, (low + noise, 1 - noise)), horizon, starts, noise)
    discount = rng.choice([1.0, 0.8])
    options = {"reward_range": (low, 1), "horizon": horizon, "discount": discount}
    return env, Exact(env, horizon, discount), options


def validity(problems):
    false, gaps = 0, []
    for seed in range(problems):
        env, exact, options = random_problem(seed)
        agent, wrong = rekwire.auto_agent(env, seed=seed, **options), False
        low, high = agent.objective.value_bounds(0)
        sought = (high - low) / 20 if seed % 2 else None
        for stop in np.unique(np.geomspace(1, 2000, 25).round().astype(int)):
            # Odd problems seek a certificate; even ones get it as a by-product.
            rekwire.train(agent, env, stop - agent.episodes, until_gap=sought)
            bounds = agent.certificate()
            wrong |= bounds.lower > exact.score(agent) + 1e-9 or bounds.upper < exact.optimum - 1e-9
        false += wrong
        gaps.append(bounds.gap / (high - low))
    yield problems, false, *(float(np.median(some)) for some in (gaps, gaps[1::2], gaps[::2]))


if __name__ == "__main__":
    options = arguments(__doc__, ("lake", "validity"))
    if "lake" in options.parts:
        header = "declared", "median episodes", "range", "true", "CPU s a run"
        table("A gap of 0.1 on FrozenLake-v1", header, lake(1 if options.quick else 5))
    if "validity" in options.parts:
        header = "problems", "ever false", "median gap / range", "when sought", "as a by-product"
        table("Random problems, 2,000 episodes", header, validity(20 if options.quick else 500))
