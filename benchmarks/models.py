"""Structured models: SysAdmin, problems that nearly fit a model, and the papers' bounds."""

import itertools
import pickle
import resource
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from harness import arguments, table

import rekwire
from rekwire import KwikRmax, learners, models
from rekwire.planning import theorems

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import agnostic  # noqa: E402
from mdps import Exact, table_env  # noqa: E402
from structured import Truth, corridor, ring  # noqa: E402

DISCOUNT, SLACK = 0.9, 1e-4


def spread(values):
    return f"{np.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def steps_to_target(env, truth, build, seed):
    """Training steps, and CPU seconds, until `best_action` is worth 95% of the optimum."""
    agent, seconds = KwikRmax(env, build(env), seed=seed), 0.0
    for episodes in sorted({round(1.4**power) for power in range(25)}):
        started = time.process_time()
        rekwire.train(agent, env, episodes - agent.episodes)
        agent.best_action(truth.states[-1])
        seconds += time.process_time() - started
        # Exact scoring is slow, so a few trials first rule out the hopeless.
        trials = rekwire.evaluate(agent, env, 10, seed=episodes)
        hopeful = trials.mean + 3 * trials.stderr >= 0.95 * truth.optimum
        if hopeful and truth.score(agent.best_action, 1e-6) >= 0.95 * truth.optimum:
            return 40 * episodes, seconds
    return np.inf, seconds


def ten_machines(seeds):
    env, truth = gymnasium.make("rekwire/SysAdmin-v0"), Truth(ring(10), 40)
    builders = {
        "Factored, parents given": partial(models.Factored, parents=env.unwrapped.parents),
        "Factored, parents learned": models.Factored,
        **{f"Tabular, visits={m}": partial(models.Tabular, visits=m) for m in (1, 5)},
        "Adaptive, table alone": partial(models.Adaptive, generalise=False),
    }

    def row(name):
        runs = np.array([steps_to_target(env, truth, builders[name], s) for s in range(seeds)])
        return name, spread(runs[:, 0]), f"{np.median(runs[:, 1]):.2f}"

    title = f"SysAdmin, 10 machines: to 95% of the optimum, {truth.optimum:.2f}"
    table(title, ["model", "steps", "CPU s"], map(row, builders))


class FailedFirst:
    """The rule: reboot a failed machine, any one."""

    rng = np.random.default_rng(0)

    def best_action(self, machines, stage, info):
        failed = np.flatnonzero(machines == 0)
        return int(self.rng.choice(failed)) if len(failed) else len(machines)


class LowestFailedFirst:
    """The rule again, taking the failed machine with the lowest number."""

    def best_action(self, machines, stage, info):
        return int(machines.argmin())


def thirty_machines(seeds):
    env = gymnasium.make("rekwire/SysAdmin-v0", machines=30)

    def rule_row(name, rule):
        trials = rekwire.evaluate(rule, env, 100 * seeds, seed=0)
        return name, "", f"{trials.mean:.2f} ± {trials.stderr:.2f}", "", ""

    def row(parents, episodes):
        means, seconds, found = [], 0.0, 0
        for seed in range(seeds):
            agent = KwikRmax(env, models.Factored(env, parents), seed=seed)
            started = time.process_time()
            rekwire.train(agent, env, episodes)
            found += agent.model.structure.parents == env.unwrapped.parents
            seconds += (time.process_time() - started) / seeds
            means.append(rekwire.evaluate(agent, env, 100, seed=seed).mean)
        score = f"{np.mean(means):.2f} ± {np.std(means, ddof=1) / seeds**0.5:.2f}"
        name = f"Factored, parents {'given' if parents else 'learned'}"
        return name, episodes, score, f"{found} of {seeds}", f"{seconds:.2f}"

    rules = ("reboot any failed machine", FailedFirst()), ("the lowest", LowestFailedFirst())
    rows = itertools.chain(
        itertools.starmap(rule_row, rules),
        itertools.starmap(row, itertools.product([env.unwrapped.parents, None], [25, 100])),
    )
    table("SysAdmin, 30 machines", ["policy", "episodes", "return", "ring found", "CPU s"], rows)
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def nearly_factored(distance):
    env = gymnasium.make("rekwire/SysAdmin-v0", machines=4, coupling=distance)
    assert env.unwrapped.distance == distance
    return env, ring(4, distance), models.Factored(env, env.unwrapped.parents), models.Factored(env)


def nearly_aggregated(distance):
    env = gymnasium.make("rekwire/NoisyCorridor-v0", lanes=4, tilt=distance)
    build = partial(models.Aggregated, env, env.unwrapped.cluster)
    return env, corridor(5, 4, distance), build(), build(refine=True)


def promised_loss(distance):
    """The theorem's threshold for a learner within 2D + ε, when only the laws are off."""
    span = 1 / (1 - DISCOUNT)
    error = theorems.backup_error(0, 2 * distance + SLACK, DISCOUNT, span)
    return theorems.agnostic_rmax(error, 0, DISCOUNT, span).loss


def losses(problem, distance, seed, episodes):
    env, tables, agnostic, bold = problem(distance)
    truth, found = Truth(tables, 200, DISCOUNT), []
    for model, options in (agnostic, {"distance": distance}), (bold, {}):
        agent = KwikRmax(env, model, seed=seed, discount=DISCOUNT, reward_range=(0, 1), **options)
        rekwire.train(agent, env, episodes)
        found.append(max(truth.optimum - truth.score(agent.best_action), 0.0))
    return found


def nearly_right(seeds, episodes, picture):
    distances = [0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4]
    results = {}
    for problem in nearly_factored, nearly_aggregated:
        name = problem.__name__.replace("_", " ")
        runs = [[losses(problem, d, seed, episodes) for seed in range(seeds)] for d in distances]
        results[name] = runs = np.array(runs)
        rows = (
            (d, promised_loss(d), *(f"{x.mean():.4f} (worst {x.max():.4f})" for x in run.T))
            for d, run in zip(distances, runs, strict=True)
        )
        title = f"Loss on a {name} problem after {40 * episodes:,} steps"
        table(title, ["D", "theorem", "given D", "bold"], rows)
    if picture:
        draw(distances, results, picture)


def draw(distances, results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for ax, (name, runs) in zip(figure.subplots(1, 2, sharey=True), results.items(), strict=True):
        ax.plot(distances, [promised_loss(d) for d in distances], "k--", label="theorem's bound")
        ax.axhline(1 / (1 - DISCOUNT), color="gray", linewidth=0.8, label="range of values")
        for column, label in enumerate(["fixed model, given D", "bold model, no D"]):
            ax.plot(distances, runs[..., column].mean(axis=1), "os"[column] + "-", label=label)
        ax.set(title=name.capitalize(), xlabel="D", xscale="log")
        ax.set_yscale("symlog", linthresh=1e-3)
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set(ylabel="mean loss", ylim=(-2e-4, 1e3))
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def lock(length):
    """Deterministic, so that the loss of each episode and step can be read off its rewards."""
    rungs = [[[(1, 0, 0.1, False)], [(1, s + 1, 0, False)]] for s in range(length - 1)]
    return [*rungs, [[(1, 0, 0, False)], [(1, length - 1, 1, False)]]]


def rekwire_rows(seeds, horizon=2, epsilon=0.5, delta=0.05):
    """Algorithm 1 with its base learners set as Theorem 2 asks. The best return is 1."""
    env, passes, poor = table_env(lock(horizon), horizon), [], []
    coins = partial(learners.CoinPartition, 2 * horizon, noise=0.5)
    settings = epsilon / horizon**3, delta / 2 / horizon
    for seed in range(seeds):
        agent = rekwire.Rekwire(
            env, None, lambda *_: coins(*settings), "paper", reward_range=(0, 1), seed=seed
        )
        history = rekwire.train(agent, env, 8000)
        assert not history.unknown_steps[-1000:].any()
        passes.append(history.unknown_steps.sum())
        poor.append((history.returns < 1 - epsilon).sum())
    first = theorems.theorem_1(horizon, coins(*settings).pass_bound, *settings)
    second = theorems.theorem_2(horizon, lambda *at: coins(*at).pass_bound, epsilon, delta)
    yield "Theorem 1", "passes", f"{first.total_passes:,.0f}", spread(passes)
    yield "Theorem 2", f"episodes that lose over {epsilon}", f"{second.at_most:,.0f}", spread(poor)


def rmax_mistakes(seed, length, visits, loss, steps=1000):
    env = table_env(lock(length), steps)
    best = DISCOUNT ** np.arange(length)[::-1] / (1 - DISCOUNT)
    model = models.Tabular(env, visits)
    agent = KwikRmax(env, model, discount=DISCOUNT, reward_range=(0, 1), seed=seed)
    state, walk = env.reset(seed=seed)[0], []
    for _ in range(steps):
        successor, reward, *flags, _ = env.step(agent.act(state))
        agent.observe(successor, reward, *flags)
        walk.append((state, reward))
        state = successor
    earned, mistakes = best[state], 0
    for state, reward in reversed(walk):
        earned = reward + DISCOUNT * earned
        mistakes += best[state] - earned > loss
    return mistakes


def bounds(seeds, length=4, visits=20):
    bound = theorems.agnostic_rmax(0.01, 2 * length * visits, DISCOUNT, 1 / (1 - DISCOUNT))
    mistakes = spread([rmax_mistakes(seed, length, visits, bound.loss) for seed in range(seeds)])
    last = "KWIK-Rmax", f"steps that lose over {bound.loss:.2g}", f"{bound.at_most:,.0f}", mistakes
    header = "theorem", "counts", "bound", "measured"
    table("Bounds and mistakes on a lock", header, [*rekwire_rows(seeds), last])


def explore_grid(side):
    """States, steps and CPU seconds until textbook Rmax has tried every move of an open grid."""
    cells, moves = np.arange(side**2).reshape(side, side), ((0, 1), (1, 0), (0, -1), (-1, 0))
    walled = np.pad(cells, 1, "edge").tolist()
    grid = [
        [
            [(1, walled[y + 1 + dy][x + 1 + dx], float(cell == side**2 - 1), False)]
            for dy, dx in moves
        ]
        for (y, x), cell in np.ndenumerate(cells)
    ]
    env = table_env(grid, 200)
    agent, started = KwikRmax(env, models.Tabular(env, 1), seed=0), time.process_time()
    while agent.model.tally.tried < 4 * side**2:
        rekwire.train(agent, env, 1, progress=False)
    return side**2, 200 * agent.episodes, time.process_time() - started


def scaling(sides):
    rows = [min(explore_grid(side) for _ in range(3)) for side in sides]
    table("Tabular, until every move is tried", ("states", "steps", "CPU s"), rows)


def agnostic_row(distance, seeds, steps):
    runs = [agnostic.measure(distance, seed, steps) for seed in range(seeds)]
    theorem = runs[0].theorem
    mistakes = [np.count_nonzero(run.losses > theorem.loss) for run in runs]
    late = max(max(run.losses[-steps // 10 :].max(), 0.0) for run in runs)
    worst, passes = np.median([run.worst for run in runs]), [run.passes for run in runs]
    bound = f"{theorem.at_most:.1e}"
    return distance, theorem.loss, worst, spread(passes), spread(mistakes), bound, f"{late:.3f}"


def agnostic_learner(seeds, steps):
    header = "D", "threshold", "worst policy", "passes", "mistakes", "bound", "largest late loss"
    rows = (agnostic_row(distance, seeds, steps) for distance in (0, 0.002, 0.005, 0.015, 0.05))
    table(f"AgnosticDistribution in KwikRmax, {steps:,} steps", header, rows)


def dice_and_coins(env):
    """The textbook composition, with each pair known after one visit."""
    states, pairs = env.observation_space.n, env.observation_space.n * env.action_space.n
    dice = [learners.Dice(states + 1, epsilon=100) for _ in range(pairs)]
    coins = [learners.Coin(noise=0) for _ in range(pairs)]
    return models.Learned(env, learners.InputPartition(dice), learners.InputPartition(coins))


def composition():
    env = gymnasium.make("Taxi-v4")

    def row(name, build):
        rekwire.train(KwikRmax(env, build(env), seed=1), env, 8)  # compiles
        agent, started = KwikRmax(env, build(env), seed=0), time.process_time()
        rekwire.train(agent, env, 30)
        seconds, size = time.process_time() - started, len(pickle.dumps(agent.model.state()))
        return name, f"{Exact(env, 200).score(agent):.2f}", f"{seconds:.2f}", f"{size / 1e6:.2f}"

    rows = row("Tabular", partial(models.Tabular, visits=1)), row("Learned", dice_and_coins)
    table("Rmax on Taxi, 30 episodes", ("model", "return", "CPU s", "data, MB"), rows)


def main():
    names = ["thirty", "ten", "agnostic", "learner", "composition", "bounds", "scaling"]
    options = arguments(__doc__, names)
    quick = options.quick
    picture = None if quick else ROOT / "docs" / "images" / "agnostic.png"
    parts = {
        "thirty": lambda: thirty_machines(2 if quick else 10),
        "ten": lambda: ten_machines(1 if quick else 5),
        "agnostic": lambda: nearly_right(1 if quick else 5, 50 if quick else 250, picture),
        "learner": lambda: agnostic_learner(1 if quick else 5, 5000),
        "composition": composition,
        "bounds": lambda: bounds(2 if quick else 10),
        "scaling": lambda: scaling((6, 20) if quick else (20, 63)),
    }
    for name in options.parts:
        parts[name]()


if __name__ == "__main__":
    main()
