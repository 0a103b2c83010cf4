"""The page for a comparison."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rekwire.core.errors import BadValueError
from rekwire.core.text import counted
from rekwire.experiments.comparing.comparison import Comparison, Standing
from rekwire.experiments.comparing.study import name_of
from rekwire.experiments.reports import curves
from rekwire.experiments.reports.drawing import INK, PALETTE, count_axis, panel, styled
from rekwire.experiments.reports.page import Page
from rekwire.experiments.reports.plots import plot_curves
from rekwire.experiments.reports.run_page import add_recipe
from rekwire.experiments.runs.findings import number

MOST_DRAWN = len(PALETTE)
_MOST_DOTS = 100


def comparison_page(comparison: Comparison) -> Page:
    """Every agent is in the table; the ten that finish highest are in the figures."""
    standings, threshold, window = comparison.summary(), comparison.threshold, comparison.window
    if not standings:
        raise BadValueError(f"There is nothing to show. {comparison.failures_in_words()}")
    page = Page(name_of(comparison.study.env), f"A comparison of {comparison.headline}.")
    page.facts(_leaders(standings, len(comparison.failures)))
    page.section(
        "Results",
        "Returns are means over seeds, with 95% bootstrap intervals. Episodes and CPU time are "
        f"medians. A run gets there once {counted(window, 'episode')} in a row average "
        f"{number(threshold)}.",
    )
    page.table(*comparison.table())
    if comparison.failures:
        page.code(comparison.failures_in_words())

    best = {row.agent for row in sorted(standings, key=lambda r: -r.final_return)[:MOST_DRAWN]}
    returns = {label: runs for label, runs in comparison.returns.items() if label in best}
    trials = {label: comparison.trials[label].values() for label in returns}
    left_out = f"The {MOST_DRAWN} that finish highest are drawn." * (len(standings) > MOST_DRAWN)
    page.section("How they learned", left_out)
    figure = plot_curves(returns, title="Return while learning", window=window, threshold=threshold)
    page.figure(figure, "learning", "Exploration included. Bands are 95% bootstrap intervals.")
    shares = {
        label: [trial.history.unknown_steps / trial.history.lengths for trial in runs]
        for label, runs in trials.items()
    }
    if any(np.any(runs) for runs in shares.values()):
        figure = plot_curves(shares, title="Steps into the unknown", ylabel="share of steps")
        page.figure(figure, "unknown", "Flat for an agent that keeps no account of what it knows.")
    page.section("What it took", "Each dot is a run, and the bar is the median.")
    waits = {k: [curves.episodes_to(r, threshold, window) for r in v] for k, v in returns.items()}
    page.figure(_plot_waits(waits, threshold, comparison.study.episodes), "episodes")
    seconds = {label: [trial.cpu_seconds for trial in runs] for label, runs in trials.items()}
    page.figure(_plot_seconds(seconds), "cpu")

    study = comparison.study
    code = study.as_python(threshold=threshold, window=window)
    settings = {"seeds": len(study.seeds), "episodes": study.episodes}
    add_recipe(page, code, settings | {"eval_episodes": study.eval_episodes}, comparison.versions)
    return page


def _leaders(standings: list[Standing], failures: int) -> list[tuple[str, object, str]]:
    tiles: list[tuple[str, object, str]] = []

    def add(title: str, field: str, sign: int, unit: str = "") -> None:
        scores = {r.agent: s for r in standings if math.isfinite(s := getattr(r, field))}
        if scores:
            best = sign * max(sign * score for score in scores.values())
            first, *tied = [label for label, score in scores.items() if score == best]
            tiles.append(
                (title, number(best) + unit, first + f" and {len(tied)} more" * bool(tied))
            )

    add("Best final policy", "policy_return", 1)
    add(f"Soonest to {number(standings[0].threshold)}", "episodes_to_threshold", -1, " episodes")
    add("Least CPU time", "cpu_seconds", -1, " s")
    finished = sum(row.runs for row in standings)
    return [*tiles, ("Runs", f"{finished:,}", f"{failures:,} gave no result" if failures else "")]


def _strips(
    title: str, xlabel: str, runs: dict[str, list[float]], cap: float
) -> tuple[Figure, Axes]:
    figure, ax = panel(title, xlabel, size=(5.4, 1.5 + 0.42 * len(runs)))
    for row, values in enumerate(runs.values()):
        shown = np.minimum(values[:_MOST_DOTS], cap)
        offsets = np.linspace(-0.2, 0.2, len(shown) + 2)[1:-1]
        ax.plot(shown, row + offsets, "o", color=PALETTE[row], alpha=0.6, markeredgewidth=0)
        ax.vlines(min(float(np.median(values)), cap), row - 0.33, row + 0.33, INK, zorder=3)
    ax.set_yticks(range(len(runs)), [textwrap.fill(label, 24, max_lines=2) for label in runs])
    ax.set_ylim(len(runs) - 0.5, -0.5)
    ax.grid(False, axis="y")
    ax.tick_params(axis="y", length=0, labelcolor=INK)
    return figure, ax


@styled
def _plot_waits(waits: dict[str, list[float]], threshold: float, episodes: int) -> Figure:
    never = 1.2 * episodes
    figure, ax = _strips(f"Episodes to {number(threshold)}", "episodes", waits, never)
    ax.set_xlim(0, episodes)
    count_axis(ax)
    if not all(np.isfinite(runs).all() for runs in waits.values()):
        ticks = [tick for tick in ax.get_xticks() if 0 <= tick <= episodes]
        ax.set_xticks([*ticks, never], [*(f"{tick:,.0f}" for tick in ticks), "not yet"])
        ax.set_xlim(0, 1.3 * episodes)
    return figure


@styled
def _plot_seconds(seconds: dict[str, list[float]]) -> Figure:
    figure, ax = _strips("CPU time to train", "seconds a run, without compiling", seconds, math.inf)
    ax.set_xlim(left=0)
    return figure
