"""Advice from the logs of poor, fair and expert controllers, on finite problems, against SPIBB."""

import itertools
import logging

import gymnasium
import numpy as np
from finite_problems import Exact, inventory, random_table, table_env, windy_grid
from harness import arguments, table

import rekwire

DITHER = 0.15  # the share of steps with a random action
SPIBB_VISITS = 10  # below which a pair keeps its logged chance
QUALITY = {"poor": 0.3, "fair": 0.6, "expert": 1.0}  # the share of states with the best action


def random_problem(seed):
    """10 to 40 states, 2 to 5 actions and 2 to 6 outcomes; half have endings, half reward noise."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers([10, 2, 2], [41, 6, 7])
    rows = random_table(seed, *sizes, (-1, 1), 0.03 * (seed % 2))
    return table_env(rows, 20, [1 / 3] * 3, noise=0.5 * (seed // 2 % 2))


OTHERS = {
    "FrozenLake-v1": lambda seed: gymnasium.make("FrozenLake-v1"),
    "inventory": lambda seed: inventory(),
    "windy grid": lambda seed: windy_grid(),
}


def earned(exact, chances):
    """The mean return of the policy that has `chances[state, action]` at every stage."""
    values = np.zeros(exact.shape[0])
    for _ in range(exact.horizon):
        values = (chances * exact.q(values)).sum(axis=1)
    return float(exact.starts @ values)


def controller(exact, quality, dither, rng):
    """Chances of a controller that beats random actions, and its lead over them."""
    (states, actions), best = exact.shape, exact.q(exact.values()[1]).argmax(axis=1)
    chance = earned(exact, np.full(exact.shape, 1 / actions))
    while True:
        chosen = np.where(rng.random(states) < quality, best, rng.integers(actions, size=states))
        chances = (1 - dither) * np.eye(actions)[chosen] + dither / actions
        if (lead := earned(exact, chances) - chance) > 0:
            return chances, lead


def logged(env, chances, episodes, rng):
    """Rows of (episode, state, action, reward, terminated), each episode with its last reading."""
    rows, cuts = [], chances.cumsum(axis=1)[:, :-1]
    for episode in range(episodes):
        state, ended, cut = env.reset(seed=int(rng.integers(2**31)))[0], False, False
        while not (ended or cut):
            action = int(cuts[state].searchsorted(rng.random(), "right"))
            following, reward, ended, cut, _ = env.step(action)
            rows.append((episode, state, action, reward, ended))
            state = following
        rows.append((episode, state, np.nan, np.nan, 0))
    return np.array(rows, float)


def spibb(exact, rows, baseline):
    """Πb-SPIBB (Laroche, Trichelair and Tachet des Combes 2019), given the true `baseline`."""
    (states, actions), steps = exact.shape, np.flatnonzero(~np.isnan(rows[:, 2]))
    pairs = (rows[steps, 1] * actions + rows[steps, 2]).astype(int)
    following = np.where(rows[steps, 4] == 1, states, rows[steps + 1, 1]).astype(int)
    visits = np.bincount(pairs, minlength=states * actions).reshape(exact.shape)
    is_free, values, true_values = visits >= SPIBB_VISITS, np.zeros(states), np.zeros(states)
    for _ in range(exact.horizon):
        worth = rows[steps, 3] + np.append(values, 0)[following]
        q = np.bincount(pairs, worth, visits.size).reshape(exact.shape) / visits.clip(1)
        chances, best = baseline * ~is_free, np.where(is_free, q, -np.inf).argmax(axis=1)
        chances[np.arange(states), best] += (baseline * is_free).sum(axis=1)
        values, true_values = ((chances * x).sum(axis=1) for x in (q, exact.q(true_values)))
    return float(exact.starts @ true_values)


def trial(make, seed, quality, dither, episodes):
    """Ours and SPIBB's gains and the forecast, in leads over random actions; and any doubt."""
    env, rng = make(seed), np.random.default_rng([seed, episodes])
    exact = Exact(env, rekwire.Task.of(env).horizon)
    chances, lead = controller(exact, quality, dither, rng)
    rows = logged(env, chances, episodes, rng)
    agent = rekwire.auto_agent(env, seed=seed)
    summary = agent.learn_from(
        dict(zip("esart", rows.T, strict=True)),
        observations=["s"], actions=["a"], reward="r", episode="e", terminated="t",
    )  # fmt: skip
    base, possible = earned(exact, chances), exact.optimum
    gains = exact.score(agent) - base, spibb(exact, rows, chances) - base, possible - base
    doubted = any("Dither" in doubt for doubt in summary.doubts)
    return [*np.array([*gains, *(agent.forecast_gain() or (np.nan, np.nan))]) / lead, doubted, lead]


def row(make, seeds, name, dither, episodes):
    runs = np.array([trial(make, seed, QUALITY[name], dither, episodes) for seed in seeds])
    ours, theirs, possible, low, high, doubted, lead = runs.T
    shares = [f"{gain @ lead / max(possible @ lead, 1e-9):.0%}" for gain in (ours, theirs)]
    shares = shares if dither else ["", ""]  # with no dither there is nothing to take
    held, said = (low <= ours) & (ours <= high), ~np.isnan(low)
    return (
        name, dither, episodes, (ours >= -0.05).sum(), (theirs >= -0.05).sum(), *shares,
        f"{held.sum()} of {said.sum()}", (low > 0).sum(), int(doubted.sum()),
    )  # fmt: skip


if __name__ == "__main__":
    options = arguments(__doc__, ["random", *OTHERS])
    logging.getLogger("rekwire").setLevel(logging.ERROR)
    header = "controller", "dither", "episodes", "no worse", "SPIBB no worse", "gain taken"
    header += "SPIBB's", "range holds", "range above 0", "asks for dither"
    for part in options.parts:
        is_random = part == "random"
        seeds = range(100, 100 + (4 if options.quick else 20 if is_random else 10))
        cases = itertools.product(QUALITY, (0, DITHER), (20, 200) if is_random else (50,))
        rows = (row(OTHERS.get(part, random_problem), seeds, *case) for case in cases)
        table(f"{part}, {len(seeds)} runs", header, rows)
