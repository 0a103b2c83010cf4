"""Each row of docs/limits.md is true: just past it, input is refused, and before allocating."""

import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rekwire
from rekwire import KwikRegressor, KwikRmax, RekwireError, features, learners, models
from rekwire.core import checks
from rekwire.storage import archive

PAGE = (Path(__file__).parents[1] / "docs" / "limits.md").read_text("utf-8")
ROWS = re.findall(r"^\| ([^|]+) \| ([^|]+) \| ([\d,.e]+) \|$", PAGE, re.MULTILINE)
LAKE = "FrozenLake-v1"


def task(states=2, actions=2, horizon=5):
    def space(value):
        return spaces.Discrete(value) if isinstance(value, int) else value

    return rekwire.Task(space(states), space(actions), horizon)


def box(size):
    return spaces.Box(0, 1, (size,))


def observe(value):
    agent = KwikRmax(task(box(1)))
    agent.act([0.0])
    agent.observe([value], 0.0, False, False)


def factored_certificate(size):
    env = task(spaces.MultiDiscrete([2] * 11), -(-size // 2**22))
    KwikRmax(env, models.Factored(env), reward_range=(0, 1), distance=0).certificate()


def load_sparse(size):
    with Path("file").open("wb") as file:
        file.truncate(size)
    rekwire.load("file")


def load_long_document(size):
    with zipfile.ZipFile("file", "w") as archive, archive.open("rekwire.json", "w") as member:
        for start in range(0, size, 2**20):
            member.write(b" " * min(2**20, size - start))
    rekwire.load("file")


def save_nested(depth):
    value = 0
    for _ in range(depth - 1):
        value = [value]
    archive.write(learners.Coin(), "file", {"value": value})


def read_study(size):
    Path("study.toml").write_text("#" * size)
    rekwire.experiments.read_toml("study.toml")


# For each row: what to try at a given size, and what the refusal says.
TRIALS = {
    "every agent: numbers in an observation": (lambda n: task(box(n)), "4,096"),
    "every agent: actions": (lambda n: rekwire.Sarsa(task(actions=n)), "4,096"),
    "every agent: continuous dimensions of an action": (lambda n: task(actions=box(n)), "is 32"),
    "a grid of actions: continuous dimensions": (
        lambda n: rekwire.Sarsa(task(actions=box(n))),
        "is 3.",
    ),
    "every agent: actions × numbers in an action": (
        lambda n: rekwire.Sarsa(
            task(actions=spaces.MultiDiscrete([4096] + [1] * ((n - 1) // 4096)))
        ),
        "262,144",
    ),
    "every agent: horizon, or time limit": (lambda n: KwikRmax(task(horizon=n)), "100,000"),
    "every agent: discount, with no horizon": (lambda x: KwikRmax(task(), discount=x), "0.99999 "),
    "every agent: size of an end of `reward_range` or `return_range`": (
        lambda x: KwikRmax(task(), reward_range=(-x, 0)),
        "1e+100",
    ),
    "`Dynamics`: numbers in an observation": (lambda n: models.Dynamics(task(box(n))), "to 256"),
    "`Dynamics`: actions": (
        lambda n: models.Dynamics(task(box(1), n).changed(action_grid=[])),
        "to 512",
    ),
    "`Dynamics`: size of an observed number or a reward": (observe, "limit of 1e+100"),
    "`Candidates`: states": (lambda n: models.Candidates(task(n), []), "16,777,216"),
    "`Factored`: cells in `reward_scopes`": (
        lambda n: models.Factored(task(n), [[]], [[0]]),
        "2,048",
    ),
    "`Factored`: states² × actions, for a certificate": (factored_certificate, "few enough"),
    "`LinearMdp`: features": (lambda n: models.LinearMdp(task(), lambda s, a: np.ones(n)), "2,048"),
    "feature maps: features": (lambda n: features.Rbf(task(box(1), 1), n), "1,048,576"),
    "`Polynomial`: degree": (lambda n: features.Polynomial(task(box(1)), n), "is 100"),
    "`Ridge`: features": (learners.Ridge, "4,096"),
    "`StrehlLittman`: features": (learners.StrehlLittman, "128"),
    "`AgnosticLinear`: features": (lambda n: learners.AgnosticLinear(n, distance=0), "10,000"),
    "`Span`: features": (learners.Span, "1 GiB"),
    "`AgnosticEllipsoid`: features": (lambda n: learners.AgnosticEllipsoid(n, distance=0), "1 GiB"),
    "`CoinPartition`: cells": (learners.CoinPartition, "1 GiB"),
    "`Dice`: faces": (learners.Dice, "1 GiB"),
    "`KwikRegressor`: columns in a row": (lambda n: KwikRegressor().predict_one([0] * n), "1,024"),
    "`KwikRegressor`: size of a number": (lambda x: KwikRegressor().learn_one([0], x), "1e100"),
    "`KwikRegressor`: confidence": (lambda x: KwikRegressor(confidence=x), "limit is 0.999"),
    "`surrogate`: numbers in a call's arguments": (
        lambda n: rekwire.surrogate(1.0)(lambda x: 0.0)(np.zeros(n)),
        "is 100",
    ),
    "`surrogate`: numbers in a result": (lambda n: rekwire.surrogate(1.0)(np.ones)(n), "is 1,000"),
    "`train`: episodes in a call": (
        lambda n: rekwire.train(KwikRmax(task()), task(), n),
        "100,000,000",
    ),
    "`compare`: agents": (lambda n: rekwire.compare(LAKE, grid={"horizon": [*range(n)]}), "1,000"),
    "`compare`: runs": (lambda n: rekwire.compare(LAKE, seeds=n), "100,000"),
    "`compare`: episodes in all runs": (
        lambda n: rekwire.compare(LAKE, seeds=1, episodes=n, eval_episodes=0),
        "50,000,000",
    ),
    "`compare`: workers": (lambda n: rekwire.compare(LAKE, workers=n), "1,024"),
    "a TOML study: characters": (read_study, "131,072"),
    "a saved file: bytes": (load_sparse, "4,294,967,296"),
    "a saved file: bytes of JSON": (load_long_document, "67,108,864"),
    "a saved file: levels of nesting": (save_nested, "than 64"),
    "any one table: bytes": (lambda n: checks.fits_memory("A table", n / 8, ""), "1 GiB"),
}
LIMITS = {f"{where.split(',')[0]}: {what}": limit for where, what, limit in ROWS}


def test_every_stated_limit_is_tried():
    assert list(LIMITS) == list(TRIALS)


@pytest.mark.parametrize("row", TRIALS)
def test_input_just_past_a_limit_is_refused_before_allocating(row, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (trial, message), limit = TRIALS[row], LIMITS[row].replace(",", "")
    past = int(limit) + 1 if limit.isdecimal() else float(limit) * (1 + 1e-9)
    with pytest.raises(RekwireError, match=re.escape(message)):
        trial(past)
    tracemalloc.start()  # only now, when imports and compiling are done
    try:
        with pytest.raises(RekwireError):
            trial(past)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()
