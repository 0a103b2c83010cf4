"""Advice from the logs of poor, fair and expert controllers on continuous plants, and export."""

import functools
import itertools
import logging
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import plants
from harness import arguments, table

import rekwire

STEPS, EPISODES = 590, 5  # that a log has at least
QUALITIES = "poor", "fair", "expert"


class Plant(NamedTuple):
    make: Callable[[], Any]
    controllers: list[Any]  # one of each quality
    dither: float  # the deviation of noise on an action, or the share of random labels
    scored: int  # episodes that measure the truth


def escapement(left: float) -> Any:
    """Catch whatever exceeds the stock that is to be `left`."""
    return lambda stock, stage: np.maximum(stock - left, 0)


def balancing(*gains: float) -> Any:
    return lambda observation, stage: int(observation @ gains > 0)


def reactor_pis(*tuned: float) -> list[Any]:
    return [plants.ReactorPi(*gains) for gains in ((8, 0.5), (15, 1), tuned)]


PLANTS = {
    "noisy": Plant(plants.noisy_reactor, reactor_pis(40, 4), 0.15, 10),
    "stepped": Plant(plants.stepped_reactor, reactor_pis(50, 2), 0.15, 10),
    "motor": Plant(
        plants.motor, [plants.MotorPi(*x) for x in ((0.03, 0.002), (0.1, 0.005), (0.5, 0.1))],
        0.03, 10,
    ),
    "fishery": Plant(plants.fishery, [escapement(x) for x in (0.9, 0.75, 0.5)], 0.03, 40),
    "cartpole": Plant(
        functools.partial(gymnasium.make, "CartPole-v1", max_episode_steps=150),
        [balancing(0, 0, 1, 0), balancing(0, 0, 1, 0.015), balancing(0.02, 0.1, 1, 0.3)], 0.15, 40,
    ),
}  # fmt: skip


@functools.cache
def environment(name: str) -> Any:
    return PLANTS[name].make()


def logged_controller(name: str, quality: str, is_dithered: bool, seed: int) -> Any:
    plant, space, rng = PLANTS[name], environment(name).action_space, np.random.default_rng(seed)
    controller, dither = plant.controllers[QUALITIES.index(quality)], plant.dither * is_dithered

    def act(observation: Any, stage: int) -> Any:
        action = controller(observation, stage)
        if isinstance(space, gymnasium.spaces.Discrete):
            return int(rng.integers(space.n)) if rng.random() < dither else action
        return rng.normal(action, dither).clip(space.low, space.high)

    return act


def episode(env: Any, act: Any, seed: int) -> Iterator[list[float]]:
    """Rows of the observation, action, reward and ending. The last has only an observation."""
    flat = rekwire.Task.of(env).observations.vector
    observation = env.reset(seed=seed)[0]
    for stage in itertools.count():
        before, action = flat(observation), act(observation, stage)
        observation, reward, terminated, truncated, _ = env.step(action)
        yield [*before, *np.ravel(action), reward, terminated]
        if terminated or truncated:
            yield [*flat(observation), np.nan, np.nan, np.nan]
            return


def earned(name: str, act: Any, times: int = 1) -> float:
    seeds = range(10**6, 10**6 + PLANTS[name].scored)
    rows = [row for seed in [*seeds] * times for row in episode(environment(name), act, seed)]
    return float(np.nansum(np.array(rows)[:, -2]) / len(seeds) / times)


@functools.cache
def baseline(name: str, quality: str | None = None, is_dithered: bool = False) -> float:
    """What a logged controller earns, or with none what random actions do."""
    if quality:
        return earned(name, logged_controller(name, quality, is_dithered, 0), 1 + is_dithered)
    (space := environment(name).action_space).seed(0)
    return earned(name, lambda *_: space.sample())


def advised(name: str, quality: str, is_dithered: bool, seed: int, **options: Any) -> Any:
    """An agent that has learned from a log, and the log's summary."""
    env, act = environment(name), logged_controller(name, quality, is_dithered, seed)
    rows: list[list[float]] = []
    for number in itertools.count():
        if len(rows) - number >= STEPS and number >= EPISODES:
            break
        rows += [[*row, number] for row in episode(env, act, 1000 * seed + number)]
    names = [f"x{k}" for k in range(len(rows[0]) - 4)]
    agent = rekwire.auto_agent(env, seed=seed, **options)
    return agent, agent.learn_from(
        dict(zip([*names, *"arte"], np.transpose(rows), strict=True)),
        observations=names, actions=["a"], reward="r", terminated="t", episode="e",
    )  # fmt: skip


def played(name: str, policy: Any) -> float:
    def act(observation: Any, stage: int) -> Any:
        if not stage:
            policy.reset()
        return policy(observation)

    return earned(name, act)


def trial(name: str, quality: str, is_dithered: bool, seed: int) -> list[float]:
    """The true gain, the ends of its forecast, the lead over random actions, and any warning."""
    agent, summary = advised(name, quality, is_dithered, seed)
    usual, is_doubted = baseline(name, quality, is_dithered), "Dither" in str(summary)
    gain, ends = played(name, agent.policy()) - usual, agent.forecast_gain() or (np.nan, np.nan)
    return [gain, *ends, usual - baseline(name), is_doubted]


def row(name: str, quality: str, is_dithered: bool, seeds: range) -> tuple[object, ...]:
    runs = np.array([trial(name, quality, is_dithered, seed) for seed in seeds])
    (gain, low, high, lead, doubted), usual = runs.T, baseline(name, quality, is_dithered)
    held, said = (low <= gain) & (gain <= high), ~np.isnan(low)
    ranges = [f"{a:.3g} to {b:.3g}" if a <= b else "none" for a, b in zip(low, high, strict=True)]
    return (
        quality, "yes" if is_dithered else "no", usual, ", ".join(f"{x:.3g}" for x in usual + gain),
        "; ".join(ranges), (gain >= -0.05 * lead).sum(), f"{held.sum()} of {said.sum()}",
        int(doubted.sum()),
    )  # fmt: skip


def exported(label: str, agent: Any, env: Any) -> tuple[object, ...]:
    """Over ten episodes of `policy()`, whose steps the runtime is then timed on, by the clock."""
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        rekwire.export(agent, path := Path(folder, "policy.onnx"))
        session, size = onnxruntime.InferenceSession(path), path.stat().st_size
    policy, flat = agent.policy(), agent.task.observations.vector
    feeds, errors, agreed = [], [], []

    def act(observation: Any, stage: int) -> Any:
        if not stage:
            policy.reset()
            last[:] = [np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)]
        feeds.append({"observation": np.float32([flat(observation)]), "memory": last[0]})
        (action,), last[0], (known,) = session.run(None, feeds[-1])
        own = policy(observation)
        errors.append(np.abs(action - own).max() if known or not agent.fallback else 0)
        agreed.append(known == (not policy.fell_back if agent.fallback else policy.knew))
        last[0][0, : len(action) * policy.fell_back] = np.ravel(own)
        return own

    last: list[Any] = []
    for seed in range(10):
        list(episode(env, act, seed))
    times = [timeit.timeit(functools.partial(session.run, None, x), number=1) for x in feeds * 3]
    return label, size >> 10, float(max(errors)), np.mean(agreed), 1000 * np.median(times)


def exports() -> Iterator[tuple[object, ...]]:
    reactor, fallback = environment("noisy"), plants.ReactorPi(15, 1)
    yield exported("noisy reactor, from a log", advised("noisy", "fair", True, 0)[0], reactor)
    limits = [-np.inf, -0.16, -np.inf], [np.inf, 0.1, np.inf]  # 321 to 327.5 K
    guards = {"fallback": fallback, "limits": limits}
    for label, env, episodes, options in (
        ("noisy reactor, trained", reactor, 5, {}),
        ("the same, with limits and a fallback", reactor, 5, guards),
        ("FrozenLake-v1", gymnasium.make("FrozenLake-v1"), 300, {}),
    ):
        rekwire.train(agent := rekwire.auto_agent(env, seed=0, **options), env, episodes, seed=0)
        yield exported(label, agent, env)


def main() -> None:
    options = arguments(__doc__, ["reactor", *PLANTS, "export"])
    logging.getLogger("rekwire").setLevel(logging.ERROR)
    header = "controller", "dither", "it earns", "the advice earns", "forecast gain", "no worse"
    header += "range holds", "asks for dither"
    for part in options.parts:
        if part == "export":
            table(part, ("policy", "kB", "largest difference", "same known", "ms"), exports())
        elif part == "reactor":
            table(
                part,
                header,
                [row("noisy", "fair", True, range(200, 202 if options.quick else 208))],
            )
        else:
            seeds = range(100, 101 if options.quick else 102)
            rows = (row(part, *case, seeds) for case in itertools.product(QUALITIES, (False, True)))
            table(f"{part}, where random actions earn {baseline(part):.3g}", header, rows)


if __name__ == "__main__":
    main()
