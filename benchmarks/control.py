"""Continuous control with `auto_agent`'s defaults: train, then score the frozen `best_action`."""

import functools
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import control_problems as own
import gymnasium
import numpy as np
from harness import arguments, table

import rekwire


class Problem(NamedTuple):
    name: str
    make: Callable[[], Any]
    episodes: int


def registered(name: str, episodes: int) -> Problem:
    return Problem(name, functools.partial(gymnasium.make, name), episodes)


def disguised(name: str, episodes: int, noise: Any) -> Problem:
    return Problem(f"{name}, disguised", functools.partial(own.Disguised, name, noise), episodes)


def written(system: type[own.System], episodes: int) -> Problem:
    return Problem(system.__name__, system.make, episodes)


# Each part's problems, its seeds, and the episodes that score each seed.
PARTS = {
    "classic": (
        [
            registered("MountainCar-v0", 8),
            registered("CartPole-v1", 5),
            registered("Acrobot-v1", 8),
        ],
        10,
        100,
    ),
    "express": ([registered("rekwire/ExpressWorld-v0", 100)], 10, 100),
    "lander": ([registered("LunarLander-v3", 100)], 10, 100),
    "first-try": ([written(s, 10) for s in (own.BallOnBeam, own.Reactor, own.Ferry)], 3, 30),
    "variety": (
        [
            registered("Pendulum-v1", 5),
            registered("MountainCarContinuous-v0", 5),
            disguised("MountainCar-v0", 8, (0.005, 0.0005)),
            disguised("CartPole-v1", 8, (0.01, 0.02, 0.003, 0.02)),
            disguised("Acrobot-v1", 8, 0.01),
            written(own.Decoy, 10),
            written(own.KeyAndDoor, 15),
            written(own.Wall, 15),
            written(own.Reacher, 10),
        ],
        3,
        30,
    ),
}
HEADER = (
    "problem", "episodes", "steps", "median return", "each seed", "random", "written rule",
    "training CPU s", "best_action ms",
)  # fmt: skip


def trial(problem: Problem, seed: int, scored: int) -> tuple[float, float, float, float]:
    """The mean return, the training steps and seconds, and the milliseconds of a scored step."""
    env = problem.make()
    started = time.process_time()
    agent = rekwire.auto_agent(env, seed=seed)
    steps = rekwire.train(agent, env, problem.episodes, seed=seed).lengths.sum()
    agent.best_action(env.reset(seed=0)[0])  # the last plan is made on demand
    trained = time.process_time()
    result = rekwire.evaluate(agent, env, scored, seed=1000 + seed)
    each = 1000 * (time.process_time() - trained) / result.lengths.sum()
    return result.mean, steps, trained - started, each


def rule_return(problem: Problem, rule: Callable[[Any], Any], scored: int) -> float:
    policy = SimpleNamespace(best_action=lambda observation, stage, info: rule(observation))
    return rekwire.evaluate(policy, problem.make(), scored, seed=1000).mean


def row(problem: Problem, seeds: int, scored: int) -> tuple[object, ...]:
    returns, steps, seconds, each = np.transpose([trial(problem, s, scored) for s in range(seeds)])
    env = problem.make()
    env.action_space.seed(0)
    control = getattr(env.unwrapped, "control", None)
    return (
        problem.name,
        problem.episodes,
        round(np.median(steps)),
        float(np.median(returns)),
        " ".join(f"{value:.1f}" for value in np.sort(returns)),
        rule_return(problem, lambda _: env.action_space.sample(), scored),
        rule_return(problem, control, scored) if control else "",
        f"{np.median(seconds):.1f} (at most {seconds.max():.1f})",
        f"{np.median(each):.2f}",
    )


def growth(blocks: int) -> Iterator[tuple[object, ...]]:
    """Seconds an episode as a run goes on, where all episodes are equally long."""
    env = gymnasium.make("Pendulum-v1")
    agent = rekwire.auto_agent(env, seed=0)
    for end in (10, 30, 100, 300)[:blocks]:
        first, started = agent.episodes, time.process_time()
        rekwire.train(agent, env, end - first, seed=0)
        yield f"{first + 1} to {end}", f"{(time.process_time() - started) / (end - first):.3f}"


def main() -> None:
    options = arguments(__doc__, [*PARTS, "growth"])
    for name in ("MountainCar-v0", "CartPole-v1"):  # compile before anything is timed
        trial(registered(name, 1), 0, 1)
    for part in options.parts:
        if part == "growth":
            table(
                "Pendulum-v1", ("episodes", "CPU s an episode"), growth(2 if options.quick else 4)
            )
            continue
        problems, seeds, scored = PARTS[part]
        if options.quick:
            problems = [each._replace(episodes=min(each.episodes, 8)) for each in problems[:3]]
            seeds, scored = 1, 5
        title = f"{part}: {seeds} seeds, {scored} scored episodes each"
        table(title, HEADER, (row(problem, seeds, scored) for problem in problems))


if __name__ == "__main__":
    main()
