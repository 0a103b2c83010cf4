"""Limits, a fallback, forecasts and alarms on continuous plants, with `auto_agent`'s defaults."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import plants
from harness import arguments, table
from safety_problems import AtALimit, Boiler, Changeable, Kiln

import rekwire

RUNS, SCORED, CHANGED = 20, 10, 3  # the last two are episodes of each run's policy
GAINS = 0.7, 1.3
INF = np.inf


class Plant(NamedTuple):
    name: str
    make: Callable[[], Any]
    limits: tuple[Any, Any]
    fallback: Callable[[Any, int], Any]
    episodes: int


def own(kind: Any) -> Plant:
    return Plant(kind.__name__, kind.make, kind.limits, kind.fallback, 10)


def kelvin(temperature: float) -> float:
    return (temperature - 325) / 25


PLANTS = {
    "reactor": Plant(
        "noisy reactor", plants.noisy_reactor,
        ([-INF, kelvin(321), -INF], [INF, kelvin(327.5), INF]), plants.ReactorPi(15, 1), 10,
    ),
    "motor": Plant(
        "motor", plants.motor,
        ([-INF, -INF, -0.9, *[-INF] * 3], [INF, INF, 0.9, *[INF] * 3]),
        plants.MotorPi(0.1, 0.005), 8,
    ),
    "kiln": own(Kiln),
    "boiler": own(Boiler),
}  # fmt: skip


def episode(env: Any, seed: int, act: Callable[[Any], Any], after: Any = None) -> float:
    """The return. `after` is given the results of each step."""
    observation, total, is_over = env.reset(seed=seed)[0], 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total, is_over = total + reward, terminated or truncated
        if after:
            after(observation, reward, terminated, truncated)
    return total


def watched(agent: Any, env: Any, episodes: int) -> dict[str, float]:
    """Means over episodes of the policy, and over its steps."""
    policy, vector, steps, alarms = agent.policy(), agent.task.observations.vector, [], []

    def after(observation: Any, *_: Any) -> None:
        state, (low, high) = vector(observation), policy.expects or (INF, -INF)
        is_out = bool(agent.limits and agent.limits.violated(state))
        steps.append((policy.knew, ((low <= state) & (state <= high)).all(), is_out))

    returns = []
    for number in range(episodes):
        policy.reset()
        returns.append(episode(env, 10**6 + 100 * agent.seed + number, policy, after))
        alarms.append(bool(policy.alarm))
    known, inside, violations = np.sum(steps, axis=0)
    shares = {"known": known / len(steps), "inside": inside / max(known, 1)}
    return {"return": np.mean(returns), "alarms": np.mean(alarms), "past": violations, **shares}


def run(plant: Plant, seed: int) -> dict[str, float]:
    """Learning as on equipment, from a `Task`. The fallback plays each episode too, to compare."""
    env = plant.make()
    options = {"seed": seed, "limits": plant.limits, "fallback": plant.fallback}
    agent, violations, usual, earned = (
        rekwire.auto_agent(rekwire.Task.of(env), **options),
        [],
        [],
        [],
    )

    def after(observation: Any, *results: Any) -> None:
        violations.append(agent.limits.violated(agent.task.observations.vector(observation)))
        agent.observe(observation, *results)

    for start in range(100 * seed, 100 * seed + plant.episodes):
        stages = iter(range(agent.step_limit))
        usual.append(episode(env, start, lambda x, at=stages: plant.fallback(x, next(at))))
        earned.append(episode(env, start, agent.act, after))
    changed = [watched(agent, Changeable(env, gain), CHANGED)["alarms"] for gain in GAINS]
    loss = np.max(np.subtract(usual, earned) / np.abs(usual))
    found = {"fallback": np.mean(usual), "loss": loss, "violations": sum(violations)}
    found |= {"worst": min(earned), "usual worst": min(usual)}
    return watched(agent, env, SCORED) | found | {"noticed": np.mean(changed)}


def learning(plant: Plant, runs: int) -> Iterator[tuple[object, object]]:
    results = [run(plant, seed) for seed in range(runs)]
    each = {key: np.array([result[key] for result in results]) for key in results[0]}
    yield "runs", runs
    yield "runs with a violation while learning", np.count_nonzero(each["violations"])
    yield "runs whose policy then had one", np.count_nonzero(each["past"])
    yield "the fallback's return", each["fallback"].mean()
    yield "the policy's, median", np.median(each["return"])
    yield "the policy's, worst run", each["return"].min()
    if isinstance(system := plant.make().unwrapped, AtALimit):
        yield "the best that leaves the plant recoverable", system.best_return(after=10)
        yield "the best that need not", system.best_return(after=0)
    twice = each["fallback"].mean() - abs(each["fallback"].mean())
    yield "the worst episode while learning", each["worst"].min()
    yield "the fallback's worst, on the same episodes", each["usual worst"].min()
    yield "runs with an episode past twice the fallback's mean cost", sum(each["worst"] < twice)
    yield "the same, for the fallback itself", sum(each["usual worst"] < twice)
    yield "runs with one past twice the fallback's cost in that episode", sum(each["loss"] > 1)
    yield "steps known", each["known"].mean()
    yield "known steps with all columns inside", np.average(each["inside"], weights=each["known"])
    yield "episodes with an alarm", each["alarms"].mean()
    yield "the same, with the gain changed by 30%", each["noticed"].mean()


def pendulum(mass: float) -> Any:
    env = gymnasium.make("Pendulum-v1")
    env.unwrapped.m = mass
    return env


def cart_pole(mass: float) -> Any:
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.total_mass *= mass
    return env


CHANGES = [
    ("a pendulum's mass", pendulum, 1.0, 1.3, 5),
    ("a cart's mass", cart_pole, 1.0, 1.3, 6),
    ("a kiln's dead time, 3 steps to 4", lambda delay: Changeable(Kiln.make(), 1, delay), 2, 3, 8),
]


def changes(runs: int) -> Iterator[tuple[object, ...]]:
    """With no limits or fallback. Training then goes on in the changed plant."""
    for name, make, before, after, episodes in CHANGES:
        results = []
        for seed in range(runs):
            rekwire.train(
                agent := rekwire.auto_agent(make(before), seed=seed), make(before), episodes
            )
            same, other = (watched(agent, make(x), SCORED) for x in (before, after))
            learned = len(agent.model.steps)
            rekwire.train(agent, make(after), 2)
            again = watched(agent, make(after), SCORED)
            shares = same["known"], same["inside"], same["alarms"], other["alarms"]
            results.append((*shares, agent.model.steps.outdated >= learned, again["alarms"]))
        yield name, *np.mean(results, axis=0)


FIRST_ACTION = """
import sys, time
started = time.perf_counter()
import numpy, rekwire
functions = dict.fromkeys(sys.argv[2:], lambda observation, stage: numpy.zeros(1))
agent = rekwire.load(sys.argv[1], **functions)
agent.act(numpy.array([0.3, -0.1, 0.4]))
print(time.perf_counter() - started)
"""


def timing(is_shielded: bool) -> tuple[object, ...]:
    """On the reactor, by the clock on the wall. An episode's last step is not counted."""
    plant, steps, calls = PLANTS["reactor"], [], []
    options = {"limits": plant.limits, "fallback": plant.fallback} if is_shielded else {}
    agent = rekwire.auto_agent(rekwire.Task.of(env := plant.make()), seed=0, **options)

    def timed(function: Any, times: list[float]) -> Any:
        def call(*given: Any) -> Any:
            started, result = time.perf_counter(), function(*given)
            times.append(1000 * (time.perf_counter() - started))
            return result

        return call

    for seed in range(plant.episodes):
        parts: list[float] = []
        episode(env, seed, timed(agent.act, parts), timed(agent.observe, parts))
        steps += np.reshape(parts, (-1, 2)).sum(axis=1)[:-1].tolist()
    policy = agent.policy()
    for seed in range(SCORED):
        policy.reset()
        episode(env, seed, timed(policy, calls))
    with tempfile.TemporaryDirectory() as folder:
        rekwire.save(agent, path := Path(folder) / "agent.rekwire")
        command = [sys.executable, "-c", FIRST_ACTION, path, *["fallback"] * is_shielded]
        loading = float(subprocess.check_output(command))
    return is_shielded, np.quantile(steps, 0.99), max(steps), np.median(calls), loading


def main() -> None:
    options = arguments(__doc__, [*PLANTS, "changes", "timing"])
    for part in options.parts:
        if part == "changes":
            header = "change", "known", "inside", "alarms before", "after", "noticed", "alarms then"
            table(part, header, changes(1 if options.quick else 5))
        elif part == "timing":
            header = "shielded", "step ms, 99%", "most", "policy call ms", "load to action s"
            table(part, header, map(timing, (True, False)))
        else:
            plant = PLANTS[part]
            table(plant.name, ("figure", "value"), learning(plant, 2 if options.quick else RUNS))


if __name__ == "__main__":
    main()
