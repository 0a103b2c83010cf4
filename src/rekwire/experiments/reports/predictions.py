"""The page for the predictions that `rekwire regress` wrote."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rekwire.core.arrays import Bools, Floats
from rekwire.core.errors import BadValueError
from rekwire.core.files import PathLike
from rekwire.core.text import counted
from rekwire.experiments.reports import curves
from rekwire.experiments.reports.drawing import FAINT, PALETTE, count_axis, panel, styled
from rekwire.experiments.reports.page import Page
from rekwire.experiments.runs.findings import number

_NUMBERS = ("line", "actual", "prediction", "low", "high", "estimate", "half_width")
_MOST_DOTS = 1000
_MOST_INTERVALS = 120
_MOST_REASONS = 20


@dataclass(frozen=True)
class Predictions:
    """The columns of the file, with NaN for empty cells, and the count of each reason."""

    line: Floats
    actual: Floats
    prediction: Floats
    low: Floats
    high: Floats
    estimate: Floats
    half_width: Floats
    reasons: Counter[str]

    @classmethod
    def read(cls, path: PathLike) -> "Predictions":
        """Read what `rekwire regress --out` wrote."""
        from rekwire.tables.table import Table

        names = [*_NUMBERS, "reason"]
        try:
            table = Table(path, names, kinds=dict.fromkeys(_NUMBERS, "number"))
            chunks = list(table.read(_NUMBERS, ["reason"]))
        except BadValueError as error:
            raise BadValueError(
                f"{path} is not what `rekwire regress --out` writes ({error!s:.200})."
            ) from None
        columns = {n: np.concatenate([c.columns[n].values for c in chunks]) for n in _NUMBERS}
        if not len(columns["line"]):
            raise BadValueError(f"{path} has no rows.")
        reasons = Counter(why for c in chunks for why in c.texts["reason"].drop_null().to_pylist())
        return cls(**columns, reasons=reasons)

    @property
    def answered(self) -> Bools:
        """The rows that have a prediction."""
        return np.isfinite(self.prediction + self.low + self.high)

    @property
    def checked(self) -> Bools:
        """The answered rows whose actual value is known."""
        return self.answered & np.isfinite(self.actual)

    @property
    def covered(self) -> Bools:
        """The rows whose actual value lies in their interval."""
        return (self.low <= self.actual) & (self.actual <= self.high)


def predictions_page(path: Path) -> Page:
    """The page."""
    rows = Predictions.read(path)
    checked, total = rows.checked, len(rows.line)
    subtitle = f"{counted(total, 'row')}, each predicted before its actual value was learned."
    page = Page(path.name, subtitle)
    tiles = [
        ("Answered", f"{rows.answered.mean():.1%}", f"{rows.answered.sum():,} of {total:,} rows")
    ]
    if checked.any():
        error = np.abs(rows.actual - rows.prediction)[checked].mean()
        half = float(np.median((rows.high - rows.low)[rows.answered])) / 2
        tiles += [
            (
                "Inside the interval",
                f"{rows.covered[checked].mean():.1%}",
                "of the answers checked",
            ),
            ("Mean absolute error", number(error), "on the rows answered"),
            ("Typical interval", f"± {number(half)}", "the median half width"),
        ]
    page.facts(tiles)
    if checked.any():
        page.section("The answers")
        caption = "Bars are intervals. An orange actual value fell outside its own."
        page.figure(_plot_intervals(rows), "intervals", caption)
        sample = f"An even sample of {_MOST_DOTS:,} answers." * bool(checked.sum() > _MOST_DOTS)
        page.figure(_plot_agreement(rows), "agreement", f"Perfect on the diagonal. {sample}")
    page.section("Knowing when not to answer")
    page.figure(_plot_rates(rows), "rates", "Running shares, in the order of the rows.")
    if np.isfinite(rows.actual + rows.estimate + rows.half_width).any():
        caption = "The error if only the rows with the narrowest intervals were answered."
        page.figure(plot_tradeoff(rows), "tradeoff", caption)
    if rows.reasons:
        common = rows.reasons.most_common(_MOST_REASONS)
        if rest := rows.reasons.total() - sum(count for _, count in common):
            common.append(("other reasons", rest))
        counts = [(f"{why:.200}", f"{count:,}", f"{count / total:.1%}") for why, count in common]
        page.table(("why a row got no answer", "rows", "share"), counts)
    return page


@styled
def plot_tradeoff(predictions: Predictions | PathLike, *, ax: Axes | None = None) -> Figure:
    """The mean error against the share of rows answered, narrowest intervals first."""
    rows = predictions if isinstance(predictions, Predictions) else Predictions.read(predictions)
    errors = np.abs(rows.actual - rows.estimate)
    usable = np.isfinite(errors + rows.half_width)
    if not usable.any():
        raise BadValueError("No row has both an estimate and an actual value.")
    errors = errors[usable][np.argsort(rows.half_width[usable], kind="stable")]
    ends, labelled = curves.marks(len(errors)), np.isfinite(rows.actual).sum()
    ends = ends[ends >= len(errors) // 50]  # a mean of a few rows is noise
    figure, ax = panel("Error against share answered", "share answered", "mean absolute error", ax)
    ax.plot(ends / labelled, curves.trailing_means(errors, ends, ends))
    if (checked := rows.checked).any():
        error = np.abs(rows.actual - rows.prediction)[checked].mean()
        ax.plot(checked.sum() / labelled, error, "o", color=PALETTE[1], label="this run")
        ax.legend(loc="lower right")
    ax.set(xlim=(0, 1.03), ylim=(0, 1.08 * ax.get_ylim()[1]))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@styled
def _plot_intervals(rows: Predictions) -> Figure:
    last = np.flatnonzero(rows.checked)[-_MOST_INTERVALS:]
    figure, ax = panel(f"The last {counted(len(last), 'answer')}", "line of the input", "value")
    ax.vlines(rows.line[last], rows.low[last], rows.high[last], PALETTE[5], alpha=0.5)
    for hits, colour in ((rows.covered[last], PALETTE[0]), (~rows.covered[last], PALETTE[1])):
        ax.plot(rows.line[last[hits]], rows.actual[last[hits]], ".", color=colour, markersize=5)
    count_axis(ax)
    return figure


@styled
def _plot_agreement(rows: Predictions) -> Figure:
    checked = np.flatnonzero(rows.checked)
    shown = checked[np.linspace(0, len(checked) - 1, min(len(checked), _MOST_DOTS)).astype(int)]
    figure, ax = panel("Actual against predicted", "prediction", "actual")
    for hits, colour in ((rows.covered[shown], PALETTE[0]), (~rows.covered[shown], PALETTE[1])):
        points = rows.prediction[shown[hits]], rows.actual[shown[hits]]
        ax.plot(*points, ".", color=colour, alpha=0.5, markeredgewidth=0)
    ends = [rows.prediction[shown].min(), rows.prediction[shown].max()]
    ax.plot(ends, ends, color=FAINT, linewidth=1)
    return figure


@styled
def _plot_rates(rows: Predictions) -> Figure:
    figure, ax = panel("Answers and their coverage", "row", "share")
    ends, window = curves.marks(len(rows.line)), max(20, len(rows.line) // 10)
    flags = [rows.answered, rows.checked, rows.covered]
    answered, checked, covered = (curves.trailing_means(flag, ends, window) for flag in flags)
    ax.plot(ends, answered, label="answered")
    coverage = covered / np.where(checked > 0, checked, np.nan)
    ax.plot(ends, coverage, color=PALETTE[2], label="inside the interval")
    ax.set_ylim(0, 1.03)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    count_axis(ax)
    ax.legend(loc="best")
    return figure
