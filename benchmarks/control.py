"""Continuous control with `auto_agent`'s defaults: train, then score the frozen `policy()`."""

import functools
import math
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import control_problems as own
import gymnasium
import numpy as np
import plants
from harness import arguments, table

import rekwire
from rekwire.models.continuous import settings as model
from rekwire.planning import Rollouts
from rekwire.planning.rollouts import settings as planner
from rekwire.stats import soap

os.environ.setdefault("MUJOCO_GL", "disable")
SEEDS, SCORED_STEPS, SCORED_EPISODES = 3, 10_000, (5, 100)


class Problem(NamedTuple):
    """Training stops at so many `steps`, or else after so many `episodes`."""

    name: str
    make: Callable[[], Any]
    steps: int | None = None
    episodes: int | None = None
    over_idle: bool = False  # the score is the gain over an action of zero


class Budget(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Cuts short the episode in which the steps run out."""

    def __init__(self, env: Any, steps: float) -> None:
        super().__init__(env)
        self.left = steps

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.left -= 1
        return observation, reward, terminated, truncated or not self.left, info


def registered(name: str, steps: int | None = None, episodes: int | None = None) -> Problem:
    return Problem(name, functools.partial(gymnasium.make, name), steps, episodes)


def suite(name: str, steps: int) -> Problem:
    """A task of the DeepMind Control Suite."""
    make = functools.partial(gymnasium.make, f"shimmy:dm_control/{name}-v0", max_episode_steps=1000)
    return Problem(name, make, steps)


def plant(make: Callable[[], Any], steps: int) -> Problem:
    return Problem(make.__name__, make, steps, over_idle=make is plants.battery)


def disguised(name: str, episodes: int, noise: Any) -> Problem:
    make = functools.partial(own.Disguised, name, noise)
    return Problem(f"{name}, disguised", make, episodes=episodes)


def written(system: type[own.System], episodes: int) -> Problem:
    return Problem(system.__name__, system.make, episodes=episodes)


PARTS = {
    "runners": [
        registered("HalfCheetah-v5", 10_000),
        registered("Hopper-v5", 16_000),
        suite("walker-walk", 12_000),
    ],
    "robots": [
        registered("Reacher-v5", 1000),
        registered("InvertedDoublePendulum-v5", 2000),
        suite("cartpole-swingup", 5000),
        registered("Swimmer-v5", 10_000),
        registered("LunarLanderContinuous-v3", 15_000),
    ],
    "plants": [
        plant(plants.stepped_reactor, 590),
        plant(plants.delayed_reactor, 590),
        plant(plants.noisy_reactor, 295),
        plant(plants.motor, 2000),
        plant(plants.supply_chain, 600),
        plant(plants.battery, 3360),
        plant(plants.fishery, 1000),
        plant(plants.gamble, 1800),
    ],
    "classic": [
        registered("MountainCar-v0", episodes=8),
        registered("CartPole-v1", episodes=5),
        registered("Acrobot-v1", episodes=8),
    ],
    "lander": [registered("LunarLander-v3", episodes=100)],
    "held-out": [
        registered("Pusher-v5", 2000),
        registered("Walker2d-v5", 8000),
        suite("finger-spin", 5000),
        Problem("motor speed", functools.partial(plants.motor, "Cont-SC-PermExDc-v0"), 2000),
    ],
    "variety": [
        written(own.Decoy, 10),
        written(own.KeyAndDoor, 15),
        written(own.Wall, 15),
        written(own.Ferry, 10),
        written(own.Reactor, 10),
        registered("rekwire/ExpressWorld-v0", episodes=100),
        registered("Pendulum-v1", episodes=5),
        registered("MountainCarContinuous-v0", episodes=5),
        disguised("CartPole-v1", 8, (0.01, 0.02, 0.003, 0.02)),
    ],
}
# Each mechanism, a problem that should need it, and the settings that turn it off.
ABLATIONS = [
    ("memory", "delayed_reactor", model, {"MEMORY_GAIN": 0, "ONE_COLUMN_GAIN": 0}),
    ("the forfeit at a trip", "motor", model, {"PENALTY": math.inf}),
    ("exogenous columns", "battery", model, {"RESTLESS": 1}),
    ("model-predictive control", "supply_chain", planner, {"PLAN_ROUNDS": 0}),
    ("the contest", "supply_chain", planner, {"BENEFIT": math.inf}),
    ("SOAP's axes", "Reacher-v5", soap, {"_WIDEST": 0}),
    ("blurred inputs", "InvertedDoublePendulum-v5", model, {"DENOISING": 0}),
    ("jittered starts", "Reacher-v5", planner, {"JITTERED_SHARE": 0}),
    ("strides", "Swimmer-v5", model, {"LONGEST_STRIDE": 1}),
    ("rollouts from early states", "stepped_reactor", planner, {"EARLY_SHARE": 0}),
    ("saturation", "supply_chain", model, {"SATURATIONS": math.inf}),
    ("the slope at an action's bound", "supply_chain", planner, {"INWARD_SLOPE": 0}),
    ("starting afresh", "fishery", Rollouts, {"_is_outdone_by_search": lambda _: False}),
    ("rare switches", "KeyAndDoor", model, {"RARE_SWITCHES": 0}),
    ("the potential", "LunarLanderContinuous-v3", model, {"POTENTIAL_GAIN": 0}),
    ("searching when stuck", "walker-walk", planner, {"STILL": 0}),
]
HEADER = (
    "problem",
    "steps",
    "median return",
    "each seed",
    "random",
    "written rule",
    "CPU s",
    "CPU ms a step",
)


def score(policy: Any, problem: Problem, seed: int) -> float:
    env = problem.make()
    episodes = int(np.clip(SCORED_STEPS // (rekwire.Task.of(env).horizon or 1), *SCORED_EPISODES))
    mean = rekwire.evaluate(policy, env, episodes, seed=1000 + seed).mean
    if problem.over_idle:
        idle = fixed(lambda _: np.zeros(env.action_space.shape))
        mean -= rekwire.evaluate(idle, env, episodes, seed=1000 + seed).mean
    return mean


def fixed(choose: Callable[[Any], Any]) -> Any:
    return SimpleNamespace(best_action=lambda observation, stage, info: choose(observation))


def trial(problem: Problem, seed: int) -> tuple[float, float, float]:
    """The mean return, and the steps and CPU seconds of training."""
    env, started = Budget(problem.make(), problem.steps or math.inf), time.process_time()
    agent = rekwire.auto_agent(env, seed=seed)
    history = rekwire.train(agent, env, problem.episodes, steps=problem.steps, seed=seed)
    seconds = time.process_time() - started
    return score(agent, problem, seed), history.lengths.sum(), seconds


def row(problem: Problem, seeds: int) -> tuple[object, ...]:
    """Medians over seeds, which leave out the compiling that the first one does."""
    returns, steps, seconds = np.transpose([trial(problem, seed) for seed in range(seeds)])
    env = problem.make()
    env.action_space.seed(0)
    rule = getattr(env.unwrapped, "control", None)
    return (
        problem.name,
        round(np.median(steps)),
        float(np.median(returns)),
        " ".join(f"{value:.4g}" for value in np.sort(returns)),
        score(fixed(lambda _: env.action_space.sample()), problem, 0),
        score(fixed(rule), problem, 0) if rule else "",
        round(np.median(seconds)),
        f"{np.median(1000 * seconds / steps):.1f}",
    )


def crossq(problem: Problem) -> tuple[object, ...]:
    """SBX's CrossQ with its own defaults, on one seed: a run takes up to half an hour."""
    import sbx

    started = time.process_time()
    peer = sbx.CrossQ("MlpPolicy", problem.make(), seed=0).learn(problem.steps)
    seconds = time.process_time() - started
    policy = fixed(lambda observation: peer.predict(observation, deterministic=True)[0])
    return problem.name, problem.steps, score(policy, problem, 0), round(seconds)


def ablated(index: int, seeds: int) -> tuple[object, ...]:
    problems = {problem.name: problem for part in PARTS.values() for problem in part}
    mechanism, name, settings, changes = ABLATIONS[index]
    with mock.patch.multiple(settings, **changes):
        return mechanism, *row(problems[name], seeds)[:4]


def ablations(seeds: int) -> Iterator[tuple[object, ...]]:
    """Each in a new process with an empty cache, since settings are compiled in."""
    for index in range(len(ABLATIONS)):
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, REKWIRE_CACHE_DIR=cache),
            multiprocessing.get_context("spawn").Pool(1) as pool,
        ):
            yield pool.apply(ablated, (index, seeds))


def main() -> None:
    options = arguments(__doc__, [*PARTS, "crossq", "ablation"])
    for part in options.parts:
        seeds = 1 if options.quick or part == "held-out" else SEEDS
        if part == "ablation":
            table(part, ("without", *HEADER[:4]), ablations(seeds))
        elif part == "crossq":
            table(part, (*HEADER[:2], "return", "CPU s"), map(crossq, PARTS["runners"][:2]))
        else:
            table(part, HEADER, (row(problem, seeds) for problem in PARTS[part]))


if __name__ == "__main__":
    main()
