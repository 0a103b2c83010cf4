"""auto_agent on finite problems, scored by the exact value of best_action."""

import time
import warnings

import gymnasium
import numpy as np
from finite_problems import PROBLEMS, DeepSea, Exact, sepsis
from harness import arguments, table

import rekwire


def crossing(env, exact, seed, target, most):
    """(episodes, CPU seconds of training) until the policy is first worth `target`."""
    agent, seconds = rekwire.auto_agent(env, seed=seed), 0.0
    while agent.episodes < most:
        started = time.process_time()
        rekwire.train(agent, env, 1)
        seconds += time.process_time() - started
        if exact.score(agent) >= target:
            return agent.episodes, seconds
    return np.inf, seconds


def q_learning(env, exact, seed, target, rate, epsilon, discount):
    """The same figures for tabular Q-learning with ε-greedy, the quickest peer in CPU time."""
    rng, q, seconds = np.random.default_rng(seed), np.zeros(exact.shape), 0.0
    env.reset(seed=seed)
    for episode in range(50, 20_001, 50):
        started = time.process_time()
        for _ in range(50):
            (state, _), over = env.reset(), False
            while not over:
                row = q[state]
                action = int(row.argmax())
                if rng.random() < epsilon or not row.any():
                    action = int(rng.random() * len(row))
                state, reward, ended, cut, _ = env.step(action)
                row[action] += rate * (
                    reward + discount * (not ended) * q[state].max() - row[action]
                )
                over = ended or cut
        seconds += time.process_time() - started
        if exact.starts @ exact.values([q.argmax(1)] * exact.horizon)[0] >= target:
            return episode, seconds
    return np.inf, seconds


def headline(seeds):
    for name, target, peer in (
        ("FrozenLake8x8-v1", 0.8, (0.1, 0.1, 0.99)),
        ("Taxi-v4", 7.5, (1.0, 0.02, 0.99)),
    ):
        env = gymnasium.make(name)
        exact = Exact(env, 200)
        crossing(env, exact, 0, target, 30)  # compiles
        ours = np.array([crossing(env, exact, seed, target, 150) for seed in range(seeds)])
        theirs = np.median([q_learning(env, exact, s, target, *peer) for s in range(5)], axis=0)
        episodes, seconds = np.median(ours, axis=0)
        spread = f"{ours[:, 0].min():g} to {ours[:, 0].max():g}"
        yield f"{name} ≥ {target}", episodes, spread, seconds, *theirs, theirs[1] / seconds


def variety(seeds):
    for name, (make, episodes) in PROBLEMS.items():
        env, scores = make(), []
        exact = Exact(env, rekwire.Task.of(env).horizon)
        for seed in range(seeds):
            agent = rekwire.auto_agent(env, seed=seed)
            rekwire.train(agent, env, episodes)
            scores.append(exact.score(agent))
        yield name, episodes, exact.optimum, float(np.median(scores)), min(scores)


def deep_sea(sizes):
    for size in sizes:
        row = [size, size * size // 2]
        for deterministic, rule, earliest in ((True, 0.9, 1), (False, 0.8, 100)):
            env = DeepSea(size, deterministic)
            agent, treasure, solved = rekwire.auto_agent(env, seed=0, horizon=size), None, None
            while agent.episodes < 10_000 and not (solved and treasure):
                rekwire.train(agent, env, 1)
                info, count = env.inner.bsuite_info(), agent.episodes
                treasure = treasure or (count if info["denoised_return"] > 0 else None)
                good = count >= earliest and info["total_bad_episodes"] / count < rule
                solved = solved or (count if good else None)
            row += [treasure or "never", solved or "no"]
        yield row


def icu_sepsis(seeds, checkpoints):
    env, exact = sepsis()

    def admissible(observation, info):
        mask = np.zeros(25, bool)
        mask[info["admissible_actions"]] = True
        return mask

    for label, mask, count in (("admissible", admissible, seeds), ("all 25", None, 1)):
        scores = []
        for seed in range(count):
            agent = rekwire.auto_agent(env, seed=seed, action_mask=mask)
            for episodes in checkpoints:
                rekwire.train(agent, env, episodes - agent.episodes)
                scores.append(exact(agent))
        for episodes, column in zip(checkpoints, np.reshape(scores, (count, -1)).T, strict=True):
            yield label, episodes, float(np.median(column)), " ".join(f"{x:.4f}" for x in column)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    options = arguments(__doc__, ("headline", "variety", "deep-sea", "sepsis"))
    quick = options.quick
    if "headline" in options.parts:
        header = "work", "episodes", "range", "CPU s", "Q-learning", "its CPU s", "CPU ratio"
        table("Episodes to a good policy (medians)", header, headline(5 if quick else 20))
    if "variety" in options.parts:
        header = "problem", "episodes", "optimum", "median", "worst"
        table("Other problems, same defaults", header, variety(3 if quick else 10))
    if "deep-sea" in options.parts:
        header = "size", "N²/2", "treasure", "solved", "stochastic: treasure", "stochastic: solved"
        table("deep_sea", header, deep_sea((10, 20, 30) if quick else range(10, 51, 2)))
    if "sepsis" in options.parts:
        rows = icu_sepsis(1, [10_000]) if quick else icu_sepsis(5, [10_000, 50_000])
        table("ICU-Sepsis", ("actions", "episodes", "median", "each seed"), rows)
