"""The KWIK learners: audits, lower bounds, passes and speed."""

import math
import time
from functools import partial

import numpy as np
from harness import arguments, cpu_seconds, table
from scipy.optimize import linprog

from rekwire import learners
from rekwire.experiments.auditing import (
    SUBJECTS,
    TABLE_HEADER,
    AdaptiveAdversary,
    Problem,
    RandomAdversary,
    SilentAdversary,
    audit,
    complexity_table,
    corners,
    golden_circle,
    play,
)

ENDLESS = 10**8


def audits(quick):
    runs = 5 if quick else 1000

    def row(name):
        result = audit(name, runs=runs)
        each = result.matches
        return (
            name,
            " / ".join(f"{match.mean_passes:,.0f}" for match in each),
            f"{max(match.max_passes for match in each):,}",
            f"{each[0].pass_bound:,.0f}",
            sum(match.runs_over_bound + match.unfinished for match in each),
            " / ".join(f"{match.failure_rate:.1%}" for match in each),
            f"{result.delta:.0%}",
        )

    header = ("learner", "mean passes", "most", "bound", "over it or cut", "failed runs", "δ")
    table(f"{runs:,} runs each: random / adaptive / lower-bound", header, map(row, SUBJECTS))


def lower_bounds(quick):
    def passes(inputs, epsilon):
        learner = learners.AgnosticLinear(inputs.shape[1], distance=0.1, epsilon=epsilon)
        return play(learner, SilentAdversary(inputs, 0.1), ENDLESS).passes

    sizes = range(3, 7 if quick else 11)
    row = ("passes", *(passes(corners(d), 0.1 / (d - 2)) for d in sizes))
    table("Corners, D = 0.1, ε = D/(d - 2)", ("d", *map(str, sizes)), [row])
    counts = (10, 100) if quick else (10, 100, 1000)
    rows = [(f"passes, ε = {e}", *(passes(golden_circle(n), e) for n in counts)) for e in (0, 0.01)]
    table("Circle, D = 0.1", ("inputs", *map(str, counts)), rows)


def finite(quick):
    def passes(size, adversary, method, runs):
        total = 0
        for seed in range(runs):
            random = np.random.default_rng(seed)
            values = random.uniform(0.1, 0.9, (size, 50))
            values = values[:, np.ptp(values, axis=0).argsort()]
            concept = (values[0] + 0.05 * random.choice([-1, 1], 50)).tolist()
            problem = Problem(
                range(50), concept, lambda mean, random: float(random.random() < mean)
            )
            learner = learners.AgnosticFiniteNoisy(
                values, distance=0.05, epsilon=0.05, method=method
            )
            total += play(learner, adversary(problem, random), ENDLESS).passes
        return total / runs

    def row(size, name, adversary):
        sequential = passes(size, adversary, "sequential", 5 if quick else 200)
        bags = passes(size, adversary, "bags", 1 if quick else 10) if size <= 40 else math.nan
        return (
            size,
            name,
            f"{bags:,.0f}",
            f"{sequential:,.0f}",
            bags / sequential,
            sequential / size,
        )

    opponents = {"random": partial(RandomAdversary, patience=500), "adaptive": AdaptiveAdversary}
    sizes = (10,) if quick else (10, 40, 160, 640)
    table(
        "Finite noisy: 50 inputs, labels 0 or 1, D = ε = δ = 0.05",
        ("N", "adversary", "bags", "sequential", "ratio", "sequential / N"),
        (row(size, *opponent) for opponent in opponents.items() for size in sizes),
    )


def on_sphere(random, count, size, order=2):
    points = random.normal(size=(count, size))
    return points / np.linalg.norm(points, order, axis=1, keepdims=True)


def linear_problem(random, count, size, order=2):
    inputs = on_sphere(random, count, size, order)
    concept = inputs @ on_sphere(random, 1, size)[0] + 0.01 * random.choice([-1, 1], count)
    return Problem(list(inputs), concept.tolist())


def ellipsoid(quick):
    def row(size):
        runs = []
        for seed in range(1 if quick else 10):
            random = np.random.default_rng(seed)
            learner = learners.AgnosticEllipsoid(size, distance=0.01, epsilon=0.01)
            adversary = RandomAdversary(linear_problem(random, 20_000, size), random)
            runs.append(play(learner, adversary, 20_000))
        passes, _, errors, _ = zip(*runs, strict=True)
        bounds = learner.pass_bound, max(errors), learner.error_bound
        return size, float(np.mean(passes)), max(passes), *bounds

    table(
        "Ellipsoid: D = ε = 0.01, 20,000 random queries",
        ("d", "mean passes", "most", "bound", "worst error", "promised"),
        map(row, (5, 20, 50) if quick else (5, 20, 50, 200)),
    )


def microseconds(function, inputs):
    function(inputs[0])
    return cpu_seconds(lambda: [function(x) for x in inputs], 3) * 1e6 / len(inputs)


def speed_rows(quick):
    random = np.random.default_rng(0)
    for size in (100, 1000, 10_000):
        values, inputs = random.random((size, 50)), random.integers(50, size=2000).tolist()
        columns, alive = values.T.copy(), np.ones(size, bool)

        def by_numpy(x, columns=columns, alive=alive):
            column = columns[x][alive]
            return (column.min() + column.max()) / 2

        for cls in (learners.AgnosticFinite, learners.AgnosticFiniteNoisy)[: 1 + (size == 100)]:
            ours = microseconds(cls(values, distance=0.5).predict_one, inputs)
            yield f"{cls.__name__}, N = {size:,}", ours, "NumPy", microseconds(by_numpy, inputs)

    for size in (5,) if quick else (2, 5, 10):
        problem = linear_problem(random, 2000, size, order=1)
        learner = learners.AgnosticLinear(size, distance=0.01, epsilon=0.01)
        play(learner, RandomAdversary(problem, random), 2000)
        examples = learner.state()["examples"]
        both = np.vstack([examples, -examples])

        def by_scipy(x, both=both):
            return [linprog(c, both[:, :-1], both[:, -1] + 0.01, bounds=(-1, 1)) for c in (x, -x)]

        ours = microseconds(learner.predict_one, problem.inputs[:500])
        peer = microseconds(by_scipy, problem.inputs[:30])
        yield f"AgnosticLinear, d = {size}", ours, "SciPy linprog", peer


def speed(quick):
    rows = ((*row, row[3] / row[1]) for row in speed_rows(quick))
    table("One prediction from Python", ("learner", "µs", "peer", "peer's µs", "ratio"), rows)


def complexities(quick):
    table("The table of complexities", TABLE_HEADER, complexity_table(1 if quick else 20))


if __name__ == "__main__":
    parts = {f.__name__: f for f in (audits, lower_bounds, finite, ellipsoid, speed, complexities)}
    options = arguments(__doc__, list(parts))
    for name in options.parts:
        parts[name](options.quick)
    print(f"\n{time.process_time():.0f} s of CPU")
