"""The result of `compare`: its runs, their summary, and the folder that keeps them."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError
from rekwire.core.files import PathLike
from rekwire.core.text import counted, text_table
from rekwire.experiments.comparing.runner import Arrays, Failure, job_file, plain, read_arrays
from rekwire.experiments.comparing.study import Contender, Study, list_seeds, name_of
from rekwire.experiments.reports import curves
from rekwire.experiments.runs import outputs
from rekwire.experiments.runs.findings import number
from rekwire.experiments.runs.folder import HISTORY_COLUMNS, history_rows, restored_history
from rekwire.experiments.runs.settings import require_plain, table, text
from rekwire.running.history import History

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SETTINGS_FILE = "comparison.json"
NO_GAIN = "No agent finished clearly above where the agents began."


@dataclass(frozen=True)
class Trial:
    """One finished run."""

    history: History
    policy_return: float  # the mean on fresh episodes; NaN if none were played
    cpu_seconds: float


class Standing(NamedTuple):
    """One agent's finished runs. Low and high bound a 95% bootstrap interval over seeds."""

    agent: str
    runs: int
    policy_return: float
    policy_low: float
    policy_high: float
    final_return: float  # over the last `window` episodes of training
    final_low: float
    final_high: float
    threshold: float
    reached: int  # how many runs reached the threshold
    episodes_to_threshold: float  # the median; infinite unless most runs reached it
    cpu_seconds: float  # the median


class Comparison:
    """Print it for a table. `trials[label][seed]` is a run, and `failures[label, seed]` a crash."""

    def __init__(self, study: Study, threshold: float | None, window: int | None) -> None:
        self.study, self.versions = study, outputs.versions()
        self._threshold = None if threshold is None else checks.finite("threshold", threshold)
        window = curves.default_window(study.episodes) if window is None else window
        self.window = checks.whole("window", window, 1, study.episodes)
        self.trials: dict[str, dict[int, Trial]] = {c.label: {} for c in study.contenders}
        self.failures: dict[tuple[str, int], Failure] = {}

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        """The comparison in `folder`, finished or not. Nothing that it names is imported."""
        saved = outputs.read_json(Path(folder, SETTINGS_FILE))
        try:
            require_plain("it", saved)
            contenders = [Contender(**contender) for contender in saved["agents"]]
            problem = text("env", saved["env"]), table("env_args", saved["env_args"])
            lengths = saved["episodes"], saved["eval_episodes"]
            study = Study(*problem, contenders, list_seeds(saved["seeds"]), *lengths)
            self = cls(study, saved["threshold"], saved["window"])
            self.versions = table("versions", saved["versions"])
            crashes = {(label, seed): Failure(str(why)) for label, seed, why in saved["failures"]}
        except (LookupError, TypeError, ValueError) as error:
            raise BadValueError(f"{folder}/{SETTINGS_FILE} is damaged ({error!r:.200}).") from None
        kept, unfinished = set(Path(folder).glob("runs/*.npz")), Failure("It has not finished.")
        files = (job_file(folder, "trial", study.job(*run)) for run in study.runs())
        self.collect(
            (file in kept and read_arrays(file)) or crashes.get((contender.label, seed), unfinished)
            for file, (contender, seed) in zip(files, study.runs(), strict=True)
        )
        return self

    def collect(self, results: Iterable[Arrays | Failure]) -> None:
        """Take one result for each of the study's runs."""
        for (contender, seed), result in zip(self.study.runs(), results, strict=True):
            trial = result if isinstance(result, Failure) else self._trial(result)
            if isinstance(trial, Failure):
                self.failures[contender.label, seed] = trial
            else:
                self.trials[contender.label][seed] = trial

    def _trial(self, arrays: Arrays) -> Trial | Failure:
        try:
            history = restored_history(arrays)
            checks.whole("its length", len(history), self.study.episodes, self.study.episodes)
            return Trial(history, float(arrays["policy_return"]), float(arrays["cpu_seconds"]))
        except (LookupError, TypeError, ValueError) as error:
            return Failure(f"Its result is damaged ({error!r:.200}).")

    @property
    def returns(self) -> dict[str, Floats]:
        """For each agent with a finished run, the returns by run and episode."""
        finished = {label: runs.values() for label, runs in self.trials.items() if runs}
        return {k: np.array([t.history.returns for t in runs]) for k, runs in finished.items()}

    @property
    def threshold(self) -> float:
        """The one asked for, or else 90% of the way from the worst start to the best finish.

        It is NaN if chance could explain the difference: then there is nowhere to get to.
        """
        if self._threshold is not None:
            return self._threshold
        if not (returns := self.returns.values()):
            return math.nan
        finish = max((runs[:, -self.window :] for runs in returns), key=np.mean)
        start = min((runs[:, : self.window] for runs in returns), key=np.mean)
        best, worst = float(finish.mean()), float(start.mean())
        # Three standard errors, since both are extremes among the agents.
        if best - worst <= 3 * math.sqrt(finish.var() / finish.size + start.var() / start.size):
            return math.nan
        return min(best, float(f"{worst + 0.9 * (best - worst):.3g}"))

    def summary(self) -> list[Standing]:
        """A row for each agent with a finished run; `pandas.DataFrame` takes the list."""
        rows, threshold = [], self.threshold
        for label, returns in self.returns.items():
            trials = self.trials[label].values()
            policy = curves.bootstrap([trial.policy_return for trial in trials])
            final = curves.bootstrap(returns[:, -self.window :].mean(axis=1))
            waits = [curves.episodes_to(run, threshold, self.window) for run in returns]
            seconds = np.median([trial.cpu_seconds for trial in trials])
            figures: list[Any] = [len(returns), *map(float, (*policy, *final)), threshold]
            figures += [int(np.isfinite(waits).sum()), float(np.median(waits)), float(seconds)]
            rows.append(Standing(label, *figures))
        return rows

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The summary for people, as a header and rows."""
        header = ["agent", "final policy earns", f"last {self.window:,} in training"]
        header += [f"episodes to {number(self.threshold)}", "runs that got there", "CPU s a run"]
        rows = [
            [
                row.agent,
                _with_interval(row.policy_return, row.policy_low, row.policy_high, row.runs),
                _with_interval(row.final_return, row.final_low, row.final_high, row.runs),
                f"{wait:,.10g}" if math.isfinite(wait := row.episodes_to_threshold) else "–",
                f"{row.reached} of {row.runs}",
                number(row.cpu_seconds),
            ]
            for row in self.summary()
        ]
        if math.isnan(self.threshold):
            return header[:3] + header[5:], [row[:3] + row[5:] for row in rows]
        return header, rows

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The learning curves, with 95% bootstrap bands and the threshold."""
        from rekwire.experiments.reports.plots import plot_curves

        title, window = "Return while learning", self.window
        return plot_curves(
            self.returns, title=title, window=window, threshold=self.threshold, ax=ax
        )

    def to_csv(self, path: PathLike) -> None:
        """Write the tidy table: a row for each episode of each run."""
        rows = (
            (label, seed, *row)
            for label, runs in self.trials.items()
            for seed, trial in runs.items()
            for row in history_rows(trial.history)
        )
        outputs.write_csv(path, ("agent", "seed", *HISTORY_COLUMNS), rows)

    @contextmanager
    def claim(self, folder: PathLike) -> Iterator[None]:
        """Lock a folder that is unused, or holds a part of this comparison, and record it there."""
        wanted = self._settings()
        with outputs.locked(folder, SETTINGS_FILE):
            self._record(folder, wanted)
            yield

    def _record(self, folder: PathLike, wanted: dict[str, Any]) -> None:
        if (path := Path(folder, SETTINGS_FILE)).exists():
            saved = outputs.read_json(path)
            for key in ("agents", "seeds"):  # more of these lose nothing
                old, new = saved.get(key), {repr(item) for item in wanted[key]}
                if isinstance(old, list) and new.issuperset(map(repr, old)):
                    saved[key] = wanted[key]
            free = {key: wanted[key] for key in ("threshold", "window", "failures")}
            outputs.require_same(folder, saved | free, wanted)
        outputs.write_json(path, wanted)

    def write(self, folder: PathLike) -> None:
        """Write the tables and the crashes into a folder that this comparison has claimed."""
        with outputs.as_copy():  # only the crashes are new
            outputs.write_json(Path(folder, SETTINGS_FILE), self._settings())
        with outputs.as_copy():
            self.to_csv(Path(folder, "episodes.csv"))
        rows = ([None if c != c or c == math.inf else c for c in row] for row in self.summary())
        with outputs.as_copy():
            outputs.write_csv(Path(folder, "summary.csv"), Standing._fields, rows)

    def _settings(self) -> Any:
        study, crashes = self.study, list(self.failures.items())[:100]
        agents = [vars(c) | {"options": dict(sorted(c.options.items()))} for c in study.contenders]
        settings = {key: value for key, value in vars(study).items() if key != "contenders"}
        settings |= {"agents": agents, "threshold": self._threshold, "window": self.window}
        settings["failures"] = [[*run, failure.message[:500]] for run, failure in crashes]
        return plain(settings | {"versions": self.versions})

    def failures_in_words(self) -> str:
        """The runs that gave no result, by agent and cause."""
        causes: dict[tuple[str, str], list[int]] = {}
        for (label, seed), failure in self.failures.items():
            causes.setdefault((label, failure.message), []).append(seed)
        lines = [
            f"  {label}, seed{'s' * (len(seeds) > 1)} {str(seeds)[1:-1]:.60}: {message:.500}"
            for (label, message), seeds in list(causes.items())[:20]
        ]
        return "\n".join([f"{counted(len(self.failures), 'run')} gave no result:", *lines])

    @property
    def headline(self) -> str:
        """The size of the comparison."""
        study = self.study
        sizes = (
            (len(study.contenders), "agent"),
            (len(study.seeds), "seed"),
            (study.episodes, "episode"),
        )
        return " × ".join(counted(*size) for size in sizes)

    def __repr__(self) -> str:
        parts = [f"{name_of(self.study.env)}: {self.headline}"]
        if any(self.trials.values()):
            parts += [text_table(*self.table())] + [NO_GAIN] * math.isnan(self.threshold)
        return "\n\n".join(parts + [self.failures_in_words()] * bool(self.failures))


def _with_interval(mean: float, low: float, high: float, runs: int) -> str:
    if math.isnan(mean):
        return "–"
    return f"{number(mean)} ({number(low)} to {number(high)})" if runs > 1 else number(mean)
