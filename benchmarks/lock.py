"""REKWIRE with linear features: episodes on the lock, steps a second, and cost per step."""

import time

import gymnasium
import numpy as np
from harness import arguments, cpu_seconds, table

import rekwire
from rekwire.features import Fourier, Rbf

LOCK = "rekwire/ContCombLock-v0"
PAPER = {"backup": "paper", "reward_range": (-1, -1)}


def episodes_to_open(options, episodes, seed, window=100):
    """The episode that ends the first 100 in a row of which 95 opened the lock."""
    env = gymnasium.make(LOCK)
    agent = rekwire.Rekwire(env, Rbf(env, 4), seed=seed, **options)
    opened = rekwire.train(agent, env, episodes, progress=False).terminated
    reliable = np.convolve(opened, np.ones(window), "valid") >= 0.95 * window
    return reliable.argmax() + window if reliable.any() else np.inf


def episodes(quick):
    for label, options, limit in (("default", {}, 500), ('backup="paper"', PAPER, 40_000)):
        counts = [episodes_to_open(options, limit, seed) for seed in range(3 if quick else 20)]
        yield label, *(f"{count:,.0f}" for count in np.sort(counts)[[len(counts) // 2, 0, -1]])


def idle_step(name, steps):
    env = gymnasium.make(name)
    env.reset(seed=0)

    def run():
        for step in range(steps):
            _, _, ended, cut, _ = env.step(step & 1)
            if ended or cut:
                env.reset()

    return cpu_seconds(run, 3) / steps


def speed(quick):
    env, idle = gymnasium.make(LOCK), idle_step("CartPole-v1", 20_000)
    yield "idle CartPole loop", "", 1e-6 / idle, 1.0
    for label, options in (('backup="paper"', PAPER), ("default", {})):
        for count in (200, 3000) if quick else (200, 3000, 30_000):
            times = []
            for _ in range(3):
                agent = rekwire.Rekwire(env, Rbf(env, 4), seed=0, **options)
                started = time.process_time()
                steps = rekwire.train(agent, env, count, progress=False).lengths.sum()
                times.append((time.process_time() - started) / steps)
            yield label, f"{count:,}", 1e-6 / min(times), idle / min(times)


def own_cost(agent, env, steps):
    """Seconds a step inside `act` and `observe`, refits included, and inside the environment."""
    clock, own, theirs = time.thread_time, 0.0, 0.0
    state, info = env.reset(seed=0)
    tick = cpu_seconds(lambda: [clock() for _ in range(10_000)], 3) / 10_000
    for _ in range(steps):
        first = clock()
        action = agent.act(state, info)
        second = clock()
        state, reward, ended, cut, info = env.step(action)
        third = clock()
        agent.observe(state, reward, ended, cut, info)
        own += second - first + clock() - third - 2 * tick
        theirs += third - second - tick
        if ended or cut:
            state, info = env.reset()
    return own / steps, theirs / steps


def cost(quick):
    for name in ("CartPole-v1", "MountainCar-v0", "Acrobot-v1"):
        env = gymnasium.make(name)
        features = Fourier(env, terms=10)
        for label, cls, options in (
            ("Sarsa", rekwire.Sarsa, {}),
            ("Rekwire, paper", rekwire.Rekwire, {"backup": "paper", "reward_range": (-1, 1)}),
            ("Rekwire", rekwire.Rekwire, {}),
        ):
            own_cost(cls(env, features, seed=0, **options), env, 1200)  # compiles
            own, theirs = own_cost(
                cls(env, features, seed=0, **options), env, 5000 if quick else 100_000
            )
            yield name, label, 1e6 * own, 1e6 * theirs, own / theirs


def control(quick):
    for name, count in (("CartPole-v1", 40), ("MountainCar-v0", 40), ("Acrobot-v1", 30)):
        env, means, started = gymnasium.make(name), [], time.process_time()
        for seed in range(1 if quick else 5):
            agent = rekwire.Rekwire(env, seed=seed)
            rekwire.train(agent, env, count, progress=False)
            means.append(rekwire.evaluate(agent, env, 10, 0, progress=False).mean)
        seconds = (time.process_time() - started) / len(means)
        yield name, count, float(np.median(means)), min(means), seconds


TABLES = {
    "episodes": (episodes, "Episodes to open the lock", ["rule", "median", "least", "most"]),
    "speed": (speed, "Through train", ["work", "episodes", "million steps a second", "ratio"]),
    "cost": (cost, "Cost of a step", ["problem", "agent", "own, µs", "env, µs", "ratio"]),
    "control": (control, "Default features", ["problem", "episodes", "median", "worst", "CPU s"]),
}

if __name__ == "__main__":
    chosen = arguments(__doc__, list(TABLES))
    for rows, title, header in map(TABLES.get, chosen.parts):
        table(title, header, rows(chosen.quick))
