"""KwikRegressor against River on five public data sets; the command; the surrogate."""

import math
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, cpu_seconds, measured, table
from river import linear_model, preprocessing, tree

import rekwire

FIGURE = Path("runs/regression.svg")


@cache
def data_sets() -> dict[str, tuple[pd.DataFrame, pd.Series]]:
    from plotnine.data import diamonds
    from river.datasets import TrumpApproval
    from sklearn.datasets import load_diabetes
    from statsmodels.datasets import co2, randhie

    polls, approval = zip(*TrumpApproval(), strict=True)
    visits, air = randhie.load_pandas().data, co2.load_pandas().data.dropna()
    return {
        "Trump": (pd.DataFrame(polls), pd.Series(approval)),
        "diabetes": load_diabetes(scaled=False, as_frame=True, return_X_y=True),
        "RAND": (visits.drop(columns="mdvis"), visits["mdvis"]),
        "CO2": (pd.DataFrame({"date": air.index}), air["co2"]),
        "diamonds": (diamonds.drop(columns="price"), diamonds["price"]),
    }


def streams(quick):
    """Each stream's name, its raw rows, its rows as the numbers that River needs, and y."""
    for name, (frame, target) in data_sets().items():
        size = min(len(frame), 1000) if quick else len(frame)
        shuffled = np.random.default_rng(0).permutation(size)
        for label, order in (("stored", np.arange(size)), ("shuffled", shuffled)):
            raw = frame.iloc[order]
            numeric = pd.get_dummies(raw)
            if "date" in raw:
                numeric["date"] = (raw["date"] - pd.Timestamp(0)).dt.total_seconds()
            rows = raw.to_dict("records"), numeric.astype(float).to_dict("records")
            yield f"{name}, {label}", *rows, target.to_numpy(float)[order]


def river_linear():
    return preprocessing.StandardScaler() | linear_model.BayesianLinearRegression()


def river_trees():
    for model in (tree.HoeffdingTreeRegressor(), tree.HoeffdingAdaptiveTreeRegressor(seed=0)):
        yield preprocessing.StandardScaler() | model


def predictions(model, rows, y):
    made = []
    for x, target in zip(rows, y.tolist(), strict=True):
        made.append(model.predict_one(x))
        model.learn_one(x, target)
    return made


def forecasts(rows, y, tolerance=None):
    """Which rows were answered, the absolute errors and the half widths."""
    model, made = rekwire.KwikRegressor(tolerance), []
    for x, target in zip(rows, y.tolist(), strict=True):
        forecast = model.explain_one(x)
        made.append((forecast.known, abs(forecast.estimate - target), forecast.half_width))
        model.learn_one(x, target)
    known, errors, widths = np.array(made).T
    return known > 0, errors, widths


def intervals(quick):
    from rekwire.experiments.reports.drawing import panel, styled

    curves, lines = {}, []
    for name, rows, _, y in streams(quick):
        known, errors, widths = forecasts(rows, y)
        errors, widths = errors[known], widths[known]
        line = [name, f"{known.mean():.1%}", f"{(errors <= widths).mean():.1%}"]
        line.append(f"{np.median(widths) / np.quantile(errors, 0.95):.2f}")
        for tolerance in np.quantile(errors, [0.8, 0.95, 0.99]):
            answered, off, _ = forecasts(rows, y, tolerance)
            missed, count = (off[answered] > tolerance).sum(), answered.sum()
            rate = f"{missed / count:.1%}" if count >= 100 else f"{missed} of {count}"
            line.append(f"{answered.mean():.0%}, {rate}")
        lines.append(line)
        counts = np.arange(1, len(errors) + 1)
        running = errors[np.argsort(widths, kind="stable")].cumsum() / counts / errors.mean()
        shown = np.linspace(0.05 * len(errors), len(errors) - 1, 60).astype(int)
        curves[name] = counts[shown] / len(y), running[shown]
    tolerances = [f"{q}th: answered, missed" for q in (80, 95, 99)]
    table("Intervals", ["stream", "answered", "covered", "width / band", *tolerances], lines)

    @styled
    def draw():
        figure, ax = panel("Error against the share answered", "share answered", "relative MAE")
        for i, (name, curve) in enumerate(curves.items()):
            label = None if i % 2 else name.partition(",")[0]
            ax.plot(*curve, color=f"C{i // 2}", linestyle="--" if i % 2 else "-", label=label)
        ax.legend(title="dashed: shuffled", ncols=2, loc="lower right", fontsize=8)
        FIGURE.parent.mkdir(exist_ok=True)
        figure.savefig(FIGURE)

    draw()
    print(f"\nWrote {FIGURE}")


def accuracy(quick):
    def lines():
        for name, rows, numeric, y in streams(quick):
            known, errors, _ = forecasts(rows, y)
            peers = [predictions(model, numeric, y) for model in (river_linear(), *river_trees())]
            linear, *trees, last = np.abs(np.array([*peers, np.roll(y, 1)]) - y)[:, known].mean(1)
            ours = errors[known].mean()
            yield name, ours, linear, min(trees), last, f"{linear / ours:.2f}"

    header = ["stream", "rekwire", "River linear", "River tree", "last value", "linear / rekwire"]
    table("Mean absolute error on the rows answered", header, lines())


def speed(quick):
    def lines():
        for name, rows, numeric, y in streams(quick):
            runs = [(rekwire.KwikRegressor, rows), (river_linear, numeric)]
            times = [
                [cpu_seconds(partial(predictions, make(), x, y)) for make, x in runs]
                for _ in range(2 if len(y) > 5000 else 7)
            ]
            ours, theirs = np.min(times, axis=0) / len(y) * 1e6
            yield name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"

    table("CPU µs to predict and learn a row", ["stream", "rekwire", "River", "ratio"], lines())


def command(quick):
    def measure(path):
        words = ["regress", path, "--target", "y", "--out", path.with_name("out.csv")]
        seconds, peak = measured("-m", "rekwire", *words)
        return f"{seconds:.1f}", peak

    def lines(folder):
        for size in (10_000,) if quick else (100_000, 1_000_000):
            rng = np.random.default_rng(0)
            frame = pd.DataFrame(rng.random((size, 6)).round(5), columns=list("abcdef"))
            shop = rng.integers(20, size=size)
            frame["time"] = pd.date_range("2020-01-01", periods=size, freq="min")
            frame["shop"] = "shop " + pd.Series(shop).astype(str)
            frame["id"] = "row " + frame.index.astype(str)
            signal = np.sin(3 * frame["a"] * frame["b"]) + frame["c"] * (shop % 3)
            frame["y"] = (signal + rng.normal(0, 0.1, size)).round(5)
            frame.to_csv(folder / "rows.csv", index=False)
            frame.to_parquet(folder / "rows.parquet")
            yield f"{size:,}", *measure(folder / "rows.csv"), *measure(folder / "rows.parquet")

    model = rekwire.KwikRegressor()  # so that compiling is not timed
    model.learn_many({"x": np.arange(100.0)}, np.arange(100.0))
    model.expected_error()
    with tempfile.TemporaryDirectory() as folder:
        header = ["rows", "CSV: CPU s", "peak MB", "Parquet: CPU s", "peak MB"]
        table("rekwire regress", header, lines(Path(folder)))


def projectile(a, b, c, d):
    speed, angle, height, gravity = 10 + 40 * a, 0.2 + 1.1 * b, 10 * c, 3 + 9 * d
    up = speed * math.sin(angle)
    return speed * math.cos(angle) * (up + math.sqrt(up**2 + 2 * gravity * height)) / gravity


def friedman(a, b, c, d):
    return 10 * math.sin(math.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d


def ishigami(a, b, c, d):
    a, b, c = (math.tau * (value - 0.5) for value in (a, b, c))
    return math.sin(a) * (1 + 0.1 * c**4) + 7 * math.sin(b) ** 2 + d


def hartmann(*x):
    widths = [[10, 3, 17, 3.5], [0.05, 10, 17, 0.1], [3, 3.5, 1.7, 10], [17, 8, 0.05, 10]]
    centres = [
        [1312, 1696, 5569, 124],
        [2329, 4135, 8307, 3736],
        [2348, 1451, 3522, 2883],
        [4047, 8828, 8732, 5743],
    ]
    return [1, 1.2, 3, 3.2] @ np.exp(-(widths * (x - np.array(centres) / 1e4) ** 2).sum(axis=1))


def creased(a, b, c, d):
    return abs(a - b) + max(c, d)


def surrogate(quick):
    points = np.random.default_rng(0).random((500 if quick else 10_000, 4)).tolist()

    def line(function):
        truth, answers = np.array([function(*x) for x in points]), []
        wrapped = rekwire.surrogate(tolerance=0.01 * np.ptp(truth))(function)
        seconds = cpu_seconds(lambda: answers.extend(wrapped(*x) for x in points))
        missed = (np.abs(answers - truth) > wrapped.tolerance).sum()
        rate = missed / max(wrapped.calls - wrapped.evaluations, 1)
        cost = f"{1e3 * seconds / len(points):.2f}"
        return function.__name__, f"{wrapped.saved:.1%}", f"{rate:.2%}", cost

    header = ["function", "calls saved", "answers that miss", "CPU ms a call"]
    table("Surrogate", header, map(line, (projectile, friedman, ishigami, hartmann, creased)))


def optimisers(quick):
    from scipy.optimize import minimize, rosen

    def line(method):
        rng, wrapped = np.random.default_rng(0), rekwire.surrogate(0.1)(rosen)
        for x in rng.uniform(-2, 2, (500, 2)):
            wrapped(x)
        starts = rng.uniform(-2, 2, (4 if quick else 40, 2))
        ends = [[minimize(f, x, method=method).x for x in starts] for f in (wrapped, rosen)]
        return method, *(np.abs(np.array(ends) - 1).max(axis=2) > 0.05).sum(axis=1)

    methods = "L-BFGS-B", "SLSQP", "Nelder-Mead", "Powell"
    table(
        "Runs that miss Rosenbrock's minimum", ["method", "surrogate", "plain"], map(line, methods)
    )


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (intervals, accuracy, speed, command, surrogate, optimisers)
    }
    options = arguments(__doc__, list(parts))
    for name in options.parts:
        parts[name](options.quick)
