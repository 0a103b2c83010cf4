"""auto_agent's search for structure in several integers, against its table alone."""

import contextlib
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import gymnasium
import numpy as np
import structure_problems as problems
from harness import arguments, table
from structured import Truth, ring

import rekwire
from rekwire.models.factored import own_results, settings
from rekwire.planning.frontier import settings as frontier


def machines(count):
    env = gymnasium.make("rekwire/SysAdmin-v0", machines=count)
    if count > 10:
        exact, score = SimpleNamespace(optimum=np.nan), partial(sampled, env)
    else:
        exact = Truth(ring(count), 40)

        def score(agent):
            return exact.score(agent.best_action, 1e-6)

    return SimpleNamespace(env=env, exact=exact, score=score)


def sampled(env, agent):
    return rekwire.evaluate(agent, env, 200, seed=10**6 + agent.seed).mean


TARGETS = {
    "SysAdmin, 10 machines": (partial(machines, 10), 400),
    "SysAdmin, 30 machines": (partial(machines, 30), 2000),
    "Taxi, as four columns": (problems.taxi, 2500),
    "inventory": (problems.inventory, 3000),
}
OTHERS = {
    "inventory, goods in first": (partial(problems.inventory, True), 3000),
    "one queue": (problems.queue, 1000),
    "two queues in a row": (problems.tandem, 1000),
    "rainy Taxi, as four columns": (partial(problems.taxi, is_rainy=True), 5000),
}
UNSEEN = {"battery": (problems.battery, 2000), "workshop": (problems.workshop, 2000)}
CONTROLS = {
    "random, 1 outcome": partial(problems.random_columns, 2, (2,) * 7, 3, 1),
    "random, 2 outcomes": partial(problems.random_columns, 1, (5, 5, 4), 3, 2),
    "random, 20 outcomes": partial(problems.random_columns, 3, (6, 6), 4, 20),
    "random, beside a clock": partial(problems.with_clock, 0),
    "deep sea, as row and column": problems.deep_sea,
    "FrozenLake8x8, as row and column": problems.lake,
    "windy grid, as row and column": problems.windy,
}
WITHOUT = {
    "nothing": [],
    "sums and changes": [(settings, "FEW", 10**9)],
    "regions": [(settings, "MAX_SPLITS", 0)],
    "reward curves": [(settings, "MAX_TERMS", 0)],
    "their bends": [(settings, "BEND_PRIOR", np.inf)],
    "steady results": [(settings, "STEADY_REPEATS", 10**9)],
    "doubted actions": [(own_results.OwnResults, "doubted", lambda *a: np.zeros(a[2], bool))],
    "the table's turn": [(frontier, "FEASIBLE", 0)],
}


def new_agent(env, seed, generalise):
    return rekwire.KwikRmax(env, rekwire.models.Adaptive(env, generalise), seed=seed)


def run(problem, steps, seed, generalise=True):
    """The value of `best_action` after exactly `steps`, and the CPU seconds to reach it."""
    env, agent = problem.env, new_agent(problem.env, seed, generalise)
    started, over = time.process_time(), True
    for step in range(steps):
        if over:
            observation, _ = env.reset(seed=seed * steps + step)
        observation, reward, ended, cut, _ = env.step(agent.act(observation))
        agent.observe(observation, reward, ended, cut)
        over = ended or cut
    agent.estimate(observation)
    seconds = time.process_time() - started
    return problem.score(agent), seconds


def compared(title, chosen, seeds):
    def row(name):
        problem, steps = chosen[name][0](), chosen[name][1]
        run(problem, 100, 0)  # compiles
        ours, flat = (
            np.array([run(problem, steps, seed, generalise) for seed in range(seeds)])
            for generalise in (True, False)
        )
        (value, seconds), spread = np.median(ours, 0), "{:.4g} to {:.4g}"
        spread = spread.format(ours[:, 0].min(), ours[:, 0].max())
        return name, steps, problem.exact.optimum, value, spread, seconds, *np.median(flat, 0)

    header = "problem", "steps", "optimum", "median", "range", "CPU s", "table alone", "CPU s"
    table(title, header, map(row, chosen))


def steps_to(problem, mark, seed, generalise):
    """Checked each time the steps have grown by a tenth."""
    agent, steps = new_agent(problem.env, seed, generalise), 0
    while steps < 50_000:
        steps += rekwire.train(agent, problem.env, steps=max(steps // 10, 50)).lengths.sum()
        if problem.score(agent) >= mark:
            return steps
    return np.inf


def control(name, seeds):
    problem = CONTROLS[name]()
    blank, best = problem.score(new_agent(problem.env, 0, False)), problem.exact.optimum
    ours, flat = (
        np.median([steps_to(problem, best - (best - blank) / 10, s, each) for s in range(seeds)])
        for each in (True, False)
    )
    return name, f"{ours:,.0f}", f"{flat:,.0f}", f"{ours / flat:.2f}"


def ablation(seeds):
    chosen = [
        (problems.taxi(), 1800),
        (problems.inventory(), 1000),
        (problems.queue(), 500),
        (problems.with_clock(0), 1500),
    ]
    for name, patches in WITHOUT.items():
        with contextlib.ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            yield name, *(np.mean([run(*each, s)[0] for s in range(seeds)]) for each in chosen)


if __name__ == "__main__":
    options = arguments(__doc__, ("targets", "others", "unseen", "controls", "ablation"))
    seeds = 1 if options.quick else 10
    for part, chosen in ("targets", TARGETS), ("others", OTHERS), ("unseen", UNSEEN):
        if part in options.parts:
            compared(f"Structure: {part}", chosen, min(seeds, 5) if part == "others" else seeds)
    if "controls" in options.parts:
        header = "problem", "steps", "table alone", "ratio"
        table("Little or no structure", header, (control(name, seeds) for name in CONTROLS))
    if "ablation" in options.parts:
        header = "without", "Taxi", "inventory", "one queue", "random, beside a clock"
        table("Mean value with one part left out", header, ablation(1 if options.quick else 4))
