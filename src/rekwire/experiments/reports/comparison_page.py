"""The page for a comparison."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rekwire.core.errors import BadValueError
from rekwire.core.text import counted
from rekwire.experiments.comparing.comparison import NO_GAIN, Comparison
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
    seeds, has_goal = max(row.runs for row in standings), math.isfinite(threshold)
    waits = {
        label: [curves.episodes_to(run, threshold, window) for run in runs]
        for label, runs in comparison.returns.items()
    }
    page.facts(_leaders(comparison, waits))
    spread = "Each agent ran once, so another seed may rank them otherwise."
    if seeds > 1:
        spread = "Returns are means over seeds, with 95% bootstrap intervals"
        spread += ", which run narrow with so few" * (seeds < 10) + ". The rest are medians."
    goal = f"A run gets there once {counted(window, 'episode')} in a row average "
    page.section("Results", f"{spread} {f'{goal}{number(threshold)}.' if has_goal else NO_GAIN}")
    page.table(*comparison.table())
    if comparison.failures:
        page.code(comparison.failures_in_words())

    best = {row.agent for row in sorted(standings, key=lambda r: -r.final_return)[:MOST_DRAWN]}
    returns = {label: runs for label, runs in comparison.returns.items() if label in best}
    trials = {label: comparison.trials[label].values() for label in returns}
    left_out = f"The {MOST_DRAWN} that finish highest are drawn." * (len(standings) > MOST_DRAWN)
    page.section("How they learned", left_out)
    figure = plot_curves(returns, title="Return while learning", window=window, threshold=threshold)
    caption = "Exploration included, so a final policy can earn more than its curve."
    caption += " Bands are 95% bootstrap intervals." * (seeds > 1)
    page.figure(figure, "learning", caption + " Dashed is the return to get to." * has_goal)
    shares = {
        label: [trial.history.unknown_steps / trial.history.lengths for trial in runs]
        for label, runs in trials.items()
    }
    if any(np.any(runs) for runs in shares.values()):
        figure = plot_curves(shares, title="Steps into the unknown", ylabel="share of steps")
        page.figure(figure, "unknown", "Flat for an agent that keeps no account of what it knows.")
    page.section("What it took", "Each dot is a run, and the bar is the median.")
    if has_goal:
        drawn = {label: waits[label] for label in returns}
        page.figure(_plot_waits(drawn, threshold, comparison.study.episodes), "episodes")
    seconds = {label: [trial.cpu_seconds for trial in runs] for label, runs in trials.items()}
    page.figure(_plot_seconds(seconds), "cpu", "A first run on a machine can include compiling.")

    study = comparison.study
    code = study.as_python(threshold=threshold if has_goal else None, window=window)
    settings = {"seeds": len(study.seeds), "episodes": study.episodes}
    add_recipe(page, code, settings | {"eval_episodes": study.eval_episodes}, comparison.versions)
    return page


def _leaders(comparison: Comparison, waits: dict[str, list[float]]) -> list[tuple[str, str, str]]:
    """The best of each measure. An agent is named only if a rank test puts it before all others."""
    trials = {label: runs.values() for label, runs in comparison.trials.items() if runs}
    earned = {label: [-trial.policy_return for trial in runs] for label, runs in trials.items()}
    seconds = {label: [trial.cpu_seconds for trial in runs] for label, runs in trials.items()}
    tiles = []

    def add(title: str, costs: dict[str, list[float]], typical: Any, unit: str = "") -> None:
        scores = {label: s for label, runs in costs.items() if not math.isnan(s := typical(runs))}
        first, *others = sorted(scores, key=scores.__getitem__) or [""]
        if first in scores and math.isfinite(scores[first]):
            is_clear = all(curves.ranks_lower(costs[first], costs[k]) for k in others)
            note = first if is_clear else "no clear winner in these runs"
            tiles.append((title, number(scores[first] if unit else -scores[first]) + unit, note))

    add("Best final policy", earned, np.mean)
    add(f"Soonest to {number(comparison.threshold)}", waits, np.median, " episodes")
    add("Least CPU time", seconds, np.median, " s")
    finished, failures = sum(map(len, trials.values())), len(comparison.failures)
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
    figure, ax = _strips("CPU time to train", "seconds a run", seconds, math.inf)
    ax.set_xlim(left=0)
    return figure
