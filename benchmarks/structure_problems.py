"""Problems of several integers, each with tables for exact scoring."""

import itertools
import math

import gymnasium
import numpy as np
import scipy.stats
from finite_problems import random_table, table_env, windy_grid
from ruled import as_columns, ruled


def taxi(**options):
    names = ["row", "column", "passenger", "destination"]
    return as_columns(gymnasium.make("Taxi-v4", **options), (5, 5, 5, 4), 200, names)


def lake():
    return as_columns(gymnasium.make("FrozenLake8x8-v1"), (8, 8), 200)


def windy():
    return as_columns(windy_grid(), (10, 10), 100)


def random_columns(seed, sizes, actions, outcomes):
    table = random_table(seed, math.prod(sizes), actions, outcomes, ending=0)
    return as_columns(table_env(table, 20), sizes, 20)


def poisson(mean, most):
    return scipy.stats.poisson.pmf(np.arange(most + 1), mean)


def inventory(arrives_first=False):
    """Zipkin's (2008) costs: Poisson demand of mean 5, 1 to hold a unit, and 9 for a lost sale.

    An order is on its way for two periods, and joins the stock after the second one's demand or,
    with `arrives_first`, before it. 41 × 16 × 16 = 10,496 states.
    """

    def rule(stock, due, ordered, order, demand):
        offered = stock + due * arrives_first
        left, lost = np.maximum(offered - demand, 0), np.maximum(demand - offered, 0)
        stock = np.minimum(left + due * (not arrives_first), 40)
        return (stock, ordered, order), -left - 9 * lost

    names = ["stock", "due", "ordered"]
    return ruled((41, 16, 16), 16, poisson(5, 20), rule, (10, 5, 5), 50, names)


def queue():
    """One count, of up to 199 jobs. Faster service costs more, and so does waiting."""
    odds = np.outer(poisson(3, 10), np.ones(3)).ravel()

    def rule(jobs, speed, noise):
        arrivals, luck = np.divmod(noise, 3)
        served = np.maximum(speed + luck, 0)
        return (np.clip(jobs - served + arrivals, 0, 199),), -0.1 * jobs - 0.3 * speed**2

    return ruled((200,), 6, odds, rule, (60,), 100, ["jobs"])


def tandem():
    """Two queues in a row share one server. What leaves the first joins the second."""
    odds = [math.prod(each) for each in itertools.product([0.65, 0.35], [0.15, 0.85])]

    def rule(first, second, action, noise):
        arrives, works = np.divmod(noise, 2)
        moved, done = works * (action == 0) * (first > 0), works * (action == 1) * (second > 0)
        after = np.minimum(first - moved + arrives, 29), np.minimum(second + moved - done, 29)
        return after, -first - 2 * second

    return ruled((30, 30), 2, odds, rule, (10, 10), 100, ["first", "second"])


def with_clock(seed, states=40, hours=5):
    """A random table beside a clock that affects nothing: only one column has structure."""
    table = random_table(seed, states, 3, 2, ending=0)
    timed = [
        [[(p, to * hours + (hour + 1) % hours, r, end) for p, to, r, end in pair] for pair in row]
        for row in table
        for hour in range(hours)
    ]
    return as_columns(table_env(timed, 20), (states, hours), 20)


def deep_sea(size=14):
    """Only going right all the way down pays, and each cell has its own action for that."""
    rng = np.random.default_rng(0)

    def cell(row, column):
        last, below = row == size - 1, min(row + 1, size - 1) * size
        prize = float(last and column == size - 1)
        right = [(1.0, below + min(column + 1, size - 1), prize - 0.01 / size, last)]
        return [right, [(1.0, below + max(column - 1, 0), 0.0, last)]][:: rng.choice([1, -1])]

    table = list(itertools.starmap(cell, np.ndindex(size, size)))
    return as_columns(table_env(table, size), (size, size), size)


# The last two were run only once the defaults were fixed.


def battery():
    """Buy and sell up to 3 units a step, at a price that drifts back to the middle. 861 states."""

    def rule(charge, price, action, noise):
        after = np.clip(charge + action - 3, 0, 40)
        move = noise - 2 + (price < 6) * 1 - (price > 14) * 1
        traded = after - charge
        return (after, np.clip(price + move, 0, 20)), -traded * price - 0.3 * traded**2

    return ruled((41, 21), 7, [1, 2, 2, 2, 1], rule, (0, 10), 100, ["charge", "price"])


def workshop():
    """Three machines wear out at their own rates, and one a step can be renewed. 8,000 states."""
    rates = 0.3, 0.5, 0.8
    odds = [math.prod(each) for each in itertools.product(*([1 - p, p] for p in rates))]

    def rule(first, second, third, action, noise):
        wear, worn = (first, second, third), np.unravel_index(noise, (2, 2, 2))
        after = [(action != k) * np.minimum(wear[k] + worn[k], 19) for k in range(3)]
        return tuple(after), -0.05 * sum(each**2 for each in wear) - 15 * (action < 3)

    return ruled((20, 20, 20), 4, odds, rule, (0, 0, 0), 100, ["first", "second", "third"])
