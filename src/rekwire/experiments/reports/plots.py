"""Curves over training. Each function gives a matplotlib figure, or draws into `ax`."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from rekwire.core import checks
from rekwire.core.arrays import Floats, Ints
from rekwire.core.certificate import Certificate
from rekwire.core.errors import BadValueError
from rekwire.experiments.reports import curves
from rekwire.experiments.reports.drawing import FAINT, PALETTE, count_axis, panel, styled
from rekwire.running.history import History

_MOST_DOTS = 600
_DASHES = ("-", "--", ":", "-.")


@styled
def plot_curves(
    runs: Mapping[str, ArrayLike],
    *,
    x: ArrayLike | Mapping[str, ArrayLike] | None = None,
    title: str = "",
    xlabel: str = "episode",
    ylabel: str = "return",
    window: int | None = None,
    log_x: bool = False,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """For each label, the mean of its runs (one a row) in a 95% bootstrap band.

    Values are one an episode, and are averaged over `window`; or they stand at `x`, as they are.
    """
    figure, ax = panel(title, xlabel, ylabel, ax)
    lines = []
    for index, (label, rows) in enumerate(runs.items()):
        values = np.atleast_2d(np.asarray(rows, float))
        if values.ndim != 2 or not values.size:
            raise BadValueError(f"{label!r} has shape {values.shape}; pass one row for each run.")
        if x is None:
            at, values = _smoothed(values, window, log_x)
        else:
            at = np.asarray(x[label] if isinstance(x, Mapping) else x)
        mean, low, high = curves.bootstrap(values)
        turn, colour = divmod(index, len(PALETTE))
        ax.fill_between(at, low, high, color=PALETTE[colour], alpha=0.16, linewidth=0)
        marker = "o" if len(at) == 1 else ""
        lines += ax.plot(at, mean, _DASHES[turn % len(_DASHES)] + marker, color=PALETTE[colour])
    if threshold is not None:
        ax.axhline(threshold, color=FAINT, linewidth=1, linestyle=(0, (4, 3)))
    count_axis(ax, log_x)
    _legend_below(ax, lines, list(runs))
    return figure


def _smoothed(values: Floats, window: int | None, log: bool) -> tuple[Any, Floats]:
    episodes = values.shape[1]
    ends = curves.marks(episodes, log)
    width: Any = (
        curves.default_window(episodes) if window is None else checks.whole("window", window)
    )
    if log and window is None:  # a fixed window would smear the early episodes over decades
        width = np.maximum(ends // 5, min(width, 10))
    width = np.maximum(width, np.diff(ends, prepend=0))  # thinning leaves no episode out
    return ends, np.array([curves.trailing_means(run, ends, width) for run in values])


def _legend_below(ax: Axes, handles: list[Any], labels: list[str]) -> None:
    labels = [textwrap.fill(label, 55, max_lines=2) for label in labels]
    longest = max(map(len, labels), default=0)
    columns = max(1, min(len(labels), 60 // (longest + 7)))
    anchor: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
    ax.legend(handles, labels, ncols=columns, borderaxespad=4, columnspacing=1.4, **anchor)
    if len(ax.figure.axes) == 1 and isinstance(ax.figure, Figure):
        rows = -(-len(labels) // columns) * (2 if longest > 55 else 1)
        ax.figure.set_figheight(max(ax.figure.get_figheight(), 3.2 + 0.2 * rows))


def _require_episodes(history: History) -> None:
    if not (isinstance(history, History) and len(history)):
        raise BadValueError("Pass the History that train gave, with at least one episode.")


@styled
def plot_learning(history: History, *, window: int | None = None, ax: Axes | None = None) -> Figure:
    """The return of each episode of one run, and its running mean."""
    _require_episodes(history)
    figure, ax = panel("Return while learning", "episode", "return", ax)
    count = len(history)
    shown = np.unique(np.linspace(0, count - 1, min(count, _MOST_DOTS)).astype(int))
    ax.plot(shown + 1, history.returns[shown], ".", color=PALETTE[0], alpha=0.3, markeredgewidth=0)
    at, means = _smoothed(history.returns[None], window, False)
    ax.plot(at, means[0], "o" if len(at) == 1 else "-", color=PALETTE[0])
    count_axis(ax)
    return figure


@styled
def plot_unknown(history: History, *, window: int | None = None, ax: Axes | None = None) -> Figure:
    """The share of steps whose result the agent could not predict."""
    _require_episodes(history)
    return _plot_share("Steps into the unknown", history.unknown_steps, history, window, ax)


@styled
def plot_fallback(history: History) -> Figure:
    """The share of steps that the fallback took."""
    return _plot_share("The fallback's share", history.fallback_steps, history, None, None, 4)


def _plot_share(
    title: str, counts: Ints, history: History, window: int | None, ax: Axes | None, colour: int = 1
) -> Figure:
    figure, ax = panel(title, "episode", "share of steps", ax)
    log = len(history) > 2000
    at, (some, steps) = _smoothed(np.array([counts, history.lengths]), window, log)
    ax.fill_between(at, some / steps, color=PALETTE[colour], alpha=0.16, linewidth=0)
    ax.plot(at, some / steps, "o" if len(at) == 1 else "-", color=PALETTE[colour])
    ax.set_ylim(0, 1.03)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    count_axis(ax, log)
    return figure


@styled
def plot_violations(history: History) -> Figure:
    """The steps past a limit in each episode. Nothing is averaged, so that a lone one shows."""
    figure, ax = panel("Steps past a limit", "episode", "steps")
    starts = np.arange(0, len(history), 1 + len(history) // curves.POINTS)
    worst = np.maximum.reduceat(history.violations, starts)
    ax.vlines(starts + 1, 0, worst, PALETTE[1])
    for shown, colour in ((worst == 0, PALETTE[2]), (worst > 0, PALETTE[1])):
        ax.plot(starts[shown] + 1, worst[shown], ".", color=colour, clip_on=False, zorder=3)
    ax.set_ylim(0, 1.1 * max(1, worst.max()))
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    count_axis(ax)
    return figure


@styled
def plot_verdict(history: History, policy: float) -> Figure:
    """`plot_learning`, with what the recommended policy earns once it stops exploring."""
    figure = plot_learning(history)
    ax = figure.axes[0]
    if not np.isnan(policy):
        (line,) = ax.plot([1, len(history)], [policy] * 2, "--", color=PALETTE[2], linewidth=1.5)
        _legend_below(ax, [ax.lines[1], line], ["while exploring", "final policy"])
    return figure


@styled
def plot_returns(returns: Floats, bounds: Mapping[str, float]) -> Figure:
    """How the returns of fresh episodes are spread, with a line for each of `bounds`."""
    figure, ax = panel("Returns of fresh episodes", "return", "episodes")
    margin = 0.025 * (np.ptp(returns) or abs(returns[0]) or 1) + 1e-9 * abs(returns[0])
    bins = min(21, len(returns) // 2 + 1)
    ax.hist(returns, bins, range=(returns.min() - margin, returns.max() + margin), alpha=0.6)
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    ax.locator_params("x", nbins=5)
    styles = zip(bounds.values(), (PALETTE[2], PALETTE[1]), ("--", ":"), strict=False)
    lines = [ax.axvline(bound, color=colour, linestyle=dash) for bound, colour, dash in styles]
    if lines:
        _legend_below(ax, lines, [f"proved for {claim}" for claim in bounds])
    return figure


@styled
def plot_certificate(certificates: Mapping[int, Certificate], *, ax: Axes | None = None) -> Figure:
    """The two bounds of the certificates taken after each count of episodes."""
    if not certificates:
        raise BadValueError("Pass at least one certificate, as {episodes: agent.certificate()}.")
    figure, ax = panel("The certificate", "episode", "expected return", ax)
    at = sorted(certificates)
    lower, upper = ([getattr(certificates[k], end) for k in at] for end in ("lower", "upper"))
    ax.fill_between(at, lower, upper, color=PALETTE[2], alpha=0.14, linewidth=0)
    ax.plot(at, upper, ".-", color=FAINT, label="no policy earns more")
    ax.plot(at, lower, ".-", color=PALETTE[2], label="this policy earns at least")
    ax.legend(frameon=True, edgecolor="none", handlelength=1.2)
    count_axis(ax, at[-1] > 2000 and at[0] > 0)
    return figure
