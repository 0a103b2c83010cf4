"""The page for the predictions that `rekwire regress` wrote."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    """The columns of the file, with NaN for empty cells, but for the rows that were skipped."""

    line: Floats
    actual: Floats
    prediction: Floats
    low: Floats
    high: Floats
    estimate: Floats
    half_width: Floats
    figures: dict[str, Any]  # as the command worked them out, with its terms if they are known

    @classmethod
    def read(cls, path: PathLike) -> "Predictions":
        """Read what `rekwire regress --out` wrote."""
        from rekwire.regression.files.predictions import read_terms
        from rekwire.regression.files.scoreboard import Scoreboard
        from rekwire.regression.forecasts import Forecasts
        from rekwire.tables.table import Table

        names = [*_NUMBERS, "reason"]
        try:
            table = Table(path, names, kinds=dict.fromkeys(_NUMBERS, "number"))
            chunks = list(table.read(_NUMBERS, ["reason"]))
        except BadValueError as error:
            raise BadValueError(
                f"{path} is not what `rekwire regress --out` writes ({error!s:.200})."
            ) from None
        board, parts, terms = Scoreboard(None), [], read_terms(Path(path))
        for chunk in chunks:
            reasons = np.array(chunk.texts["reason"].fill_null("").to_pylist(), object)
            faults = np.array([why * why.startswith("skipped: ") for why in reasons], object)
            _, actual, *_, estimates, widths = numbers = [chunk.columns[n].values for n in _NUMBERS]
            board.add(chunk._replace(faults=faults), actual, Forecasts(estimates, widths, reasons))
            parts.append(np.array(numbers)[:, faults == ""])
        if board.rows == board.skipped:
            raise BadValueError(f"{path} has no rows.")
        if (terms.get("rows"), terms.get("answered")) != (board.rows, board.answered):
            terms = {}  # they are of an earlier file with this name
        columns = dict(zip(_NUMBERS, np.hstack(parts), strict=True))
        return cls(**columns, figures=board.summary(0) | terms)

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
    checked, total, figures = rows.checked, len(rows.line), rows.figures
    page = Page(path.name, _introduction(figures))
    share = f"{figures['share_answered']:.1%}"
    tiles = [("Answered", share, f"{figures['answered']:,} of {total:,} rows")]
    if figures["mae"] is not None:
        aim = f"; the aim is {100 * figures['confidence']:g}%" if "confidence" in figures else ""
        tiles += [
            ("Inside the interval", f"{figures['coverage']:.1%}", f"of the answers checked{aim}"),
            ("Mean absolute error", number(figures["mae"]), "on the rows answered"),
            ("Mean interval", f"± {number(figures['mean_width'] / 2)}", "around the prediction"),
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
    if reasons := list(figures["reasons"].items()):
        common = reasons[:_MOST_REASONS]
        if rest := sum(count for _, count in reasons[_MOST_REASONS:]):
            common.append(("other reasons", rest))
        counts = [(f"{why:.200}", f"{count:,}", f"{count / total:.1%}") for why, count in common]
        page.table(("why a row got no answer", "rows", "share"), counts)
    return page


def _introduction(figures: dict[str, Any]) -> str:
    rows = counted(figures["used"], "row")
    words = f"{rows}, each predicted before its actual value was learned."
    if "target" in figures:
        tolerance = figures["tolerance"]
        words = (
            f"The column {figures['target']}, in {words} Intervals are meant to hold "
            f"{100 * figures['confidence']:g}% of the actual values. "
        )
        words += (
            f"A row is answered only where its error should be within the tolerance, {tolerance:g}."
            if tolerance
            else "No tolerance was set, so no row is declined for the width of its interval."
        )
    skipped = f" Left out: {counted(figures['skipped'], 'row')} that could not be read."
    return words + skipped * bool(figures["skipped"])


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
    label = f"{rows.figures.get('target', 'value'):.40}"
    figure, ax = panel(f"The last {counted(len(last), 'answer')}", "line of the input", label)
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
