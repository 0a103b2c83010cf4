"""Episodes against time: a strip for each column and action, with limits and forecasts."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rekwire.core.arrays import Bools, Floats
from rekwire.core.errors import unknown_name
from rekwire.experiments.reports.drawing import FAINT, INK, PALETTE, count_axis, styled
from rekwire.experiments.reports.page import Page
from rekwire.experiments.runs.traces import Trace, Traces

_MOST_COLUMNS, _MOST_ACTIONS, _IN_A_FIGURE = 20, 8, 4
_CLOSE_UP = 100  # steps; many more blur into an envelope
_BLUE, _RED, _GREEN, _PINK, _AMBER, _SKY = PALETTE[:6]


class _Strip(NamedTuple):
    name: str
    values: Floats
    column: int | None = None  # of the observation; None for what is held during a step
    advice: Floats | None = None


def add_timelines(
    page: Page, traces: Traces, wanted: Sequence[str] | None, caption: str, stem: str = "episode"
) -> None:
    """A slider over the episodes. `wanted` names the columns and actions to draw."""
    columns, actions = _chosen(traces, wanted)
    views = [(trace.label, trace, (0, len(trace.rewards))) for trace in traces.kept]
    label, trace, (_, steps) = views[-1]
    if steps > 2 * _CLOSE_UP:
        trouble = _crossed(traces, trace)[1:].any(axis=1) | trace.alarmed
        first = min(max(0, int(trouble.argmax()) - _CLOSE_UP // 2), steps - _CLOSE_UP)
        close = f"{label}; steps {first:,} to {first + _CLOSE_UP:,}"
        views.append((close, trace, (first, first + _CLOSE_UP)))
    frames = []
    for _, trace, span in views:
        seen = [_Strip(traces.names[i], trace.observations[:, i], i) for i in columns]
        done = [
            _Strip(
                traces.action_names[i],
                trace.actions[:, i],
                None,
                None if trace.advice is None else trace.advice[:, i],
            )
            for i in actions
        ]
        groups = *_split(seen), *_split([*done, _Strip("reward", trace.rewards)])
        frames.append([_draw(traces, trace, group, span) for group in groups])
    if not wanted and (len(columns), len(actions)) != (len(traces.names), len(traces.action_names)):
        caption += (
            f" Drawn: {len(columns)} of {len(traces.names)} columns, with those that have limits "
            f"or were forecast worst first, and {len(actions)} of {len(traces.action_names)} "
            "actions. Name others with --columns."
        )
    figures = {f"{stem}-{k + 1}": row for k, row in enumerate(zip(*frames, strict=True))}
    page.slider([view[0] for view in views], figures, caption, f"The {stem} shown")


def _crossed(traces: Traces, trace: Trace) -> Bools:
    low, high = traces.limits[:1], traces.limits[1:]
    return (trace.observations < low) | (trace.observations > high)


def _missed(trace: Trace) -> Bools:
    return (trace.observations[1:] < trace.low) | (trace.observations[1:] > trace.high)


def _chosen(traces: Traces, wanted: Sequence[str] | None) -> tuple[list[int], list[int]]:
    names, actions = traces.names, traces.action_names
    usual = list(range(min(len(actions), _MOST_ACTIONS)))
    if wanted:
        for name in set(wanted) - {*names, *actions}:
            raise unknown_name("column", name, [*names, *actions][:300])
        columns, done = ([its.index(n) for n in wanted if n in its] for its in (names, actions))
        return columns, done or usual
    crossings = np.vstack([_crossed(traces, trace) for trace in traces.kept]).sum(axis=0)
    misses = np.vstack([_missed(trace) for trace in traces.kept]).sum(axis=0)
    order = np.lexsort([-misses, np.isinf(traces.limits).all(axis=0), -crossings])
    return sorted(order[:_MOST_COLUMNS].tolist()), usual


def _split(strips: list[_Strip]) -> list[list[_Strip]]:
    return [strips[k : k + _IN_A_FIGURE] for k in range(0, len(strips), _IN_A_FIGURE)]


@styled
def _draw(traces: Traces, trace: Trace, strips: list[_Strip], span: tuple[int, int]) -> Figure:
    # The layout is fixed, which is quicker and keeps every figure's steps in line.
    height = min(4.4, 2 * len(strips)) + 0.85
    figure = Figure((5.8, height))
    margins = {"left": 0.115, "right": 0.97, "top": 1 - 0.7 / height, "bottom": 0.45 / height}
    axes = figure.subplots(
        len(strips), squeeze=False, gridspec_kw=margins | {"hspace": 0.105 * len(strips)}
    )[:, 0]
    steps, edges = slice(*span), np.arange(span[0], span[1] + 1)
    legend: dict[str, Any] = {}
    passed = np.isnan(trace.low[:, 0]) & ~trace.fell_back & bool(traces.known)
    shades = (trace.fell_back, _AMBER, "fallback acted"), (passed, FAINT, "did not know")
    for ax, strip in zip(axes, strips, strict=True):
        for flags, colour, label in shades:
            if flags[steps].any():
                ends = edges[np.diff(flags[steps], prepend=False, append=False)].reshape(-1, 2)
                bars = [(start, stop - start) for start, stop in ends]
                tall: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "linewidth": 0}
                ax.broken_barh(bars, (0, 1), color=colour, alpha=0.22, label=label, **tall)
        if trace.alarmed.any():
            ax.axvline(int(trace.alarmed.argmax()), color=_PINK, linewidth=1.5, label="alarm")
        if strip.column is None:
            colour = FAINT if strip.values is trace.rewards else _GREEN
            for values, ink, label in ((strip.values, colour, ""), (strip.advice, INK, "advised")):
                if values is not None:
                    held = np.append(values[steps], values[span[1] - 1])
                    ax.step(
                        edges, held, where="post", color=ink, linewidth=_width(span), label=label
                    )
        else:
            _draw_column(ax, traces, trace, strip.column, span)
        name = strip.name if len(strip.name) <= 28 else f"{strip.name[:16]}…{strip.name[-11:]}"
        ax.set_title(name, fontsize=10.5, pad=4)
        ax.set_xlim(span)
        ax.yaxis.set_major_locator(MaxNLocator(3))
        ax.yaxis.set_major_formatter(lambda value, _: f"{value:.6g}")
        ax.tick_params(length=0, labelsize=9, labelbottom=ax is axes[-1])
        count_axis(ax)
        legend |= {name: mark for mark, name in zip(*ax.get_legend_handles_labels(), strict=True)}
    axes[-1].set_xlabel("step", labelpad=1)
    if legend:
        options: dict[str, Any] = {"ncols": 4, "fontsize": 9, "handlelength": 1.2, "borderpad": 0}
        figure.legend(
            list(legend.values()), list(legend), loc="upper right", columnspacing=1, **options
        )
    return figure


def _width(span: tuple[int, int]) -> float:
    return 1.4 if span[1] - span[0] <= 2 * _CLOSE_UP else 0.6


def _draw_column(
    ax: Axes, traces: Traces, trace: Trace, column: int, span: tuple[int, int]
) -> None:
    at, steps, notes = np.arange(span[0], span[1] + 1), slice(*span), []
    values, limits = trace.observations[at, column], traces.limits[:, column]
    low, high = trace.low[steps, column], trace.high[steps, column]
    is_long = len(at) > 2 * _CLOSE_UP + 1
    ax.plot(at, values, color=_BLUE, linewidth=_width(span))
    # A limit or a forecast that is far away would flatten the curve, so it stays out of view.
    reach = 3 * np.ptp(values) or np.inf
    ends = np.concatenate([values, limits, low, high])
    ends = ends[np.isfinite(ends) & (ends > values.min() - reach) & (ends < values.max() + reach)]
    margin = 0.1 * np.ptp(ends) or 0.1 * abs(ends[0]) or 1
    ax.set_ylim(ends.min() - margin, ends.max() + margin)
    if (known := ~np.isnan(low)).any():
        sides = np.column_stack([at[1:] - 0.5, at[1:] + 0.5]).ravel()
        band = np.clip([low, high], *ax.get_ylim()).repeat(2, axis=1)
        style: dict[str, Any] = {"alpha": 0.4, "linewidth": 0, "rasterized": is_long}
        ax.fill_between(sides, band[0], band[1], color=_SKY, label="forecast", **style)
        missed = _missed(trace)[steps, column]
        if missed.any():
            points = at[1:][missed], values[1:][missed]
            ax.plot(
                *points,
                "o",
                color=_RED,
                markersize=3,
                markeredgewidth=0,
                label="outside the forecast",
            )
        notes.append(f"forecast held {100 * (known & ~missed).sum() // known.sum()}%")
    for limit, sign in zip(limits, "≥≤", strict=True):
        if math.isfinite(limit):
            ax.axhline(limit, color=_RED, linewidth=1, linestyle=(0, (4, 2)), label="limit")
            notes.append(f"{sign} {limit:g}")
    if (crossed := _crossed(traces, trace)[at, column]).any():
        ax.plot(at[crossed], values[crossed], "x", color=_RED, markersize=6, label="past the limit")
    ax.set_title(",  ".join(notes), loc="right", fontsize=8.5, weight="normal", color=FAINT, pad=4)
