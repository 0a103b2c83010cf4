"""The look that all figures share. Nothing here touches pyplot or its global settings."""

import functools
import io
import re
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import matplotlib
from matplotlib import rcsetup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

P = ParamSpec("P")
T = TypeVar("T")

# Okabe and Ito's colours, which stay apart for colour-blind readers, and three more.
PALETTE = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#7b52ab",
    "#8c6d31", "#b5b500",
)  # fmt: skip
INK, FAINT, AXIS, BLANK, PAPER = "#1c2530", "#5b6673", "#c5ccd4", "#e6eaef", "#ffffff"
# The colours that follow the reader's setting, as (light, dark), in figures and on the page.
THEME = {
    "ink": (INK, "#e6ebf1"),
    "faint": (FAINT, "#a3aebb"),
    "axis": (AXIS, "#4d5966"),
    "blank": (BLANK, "#2d3743"),
    "paper": (PAPER, "#1a212a"),
    "accent": (PALETTE[0], "#3ba3e0"),
    "grey": (PALETTE[6], "#b0b0b0"),
}
LIGHT, DARK = (" ".join(f"--{name}: {pair[i]};" for name, pair in THEME.items()) for i in (0, 1))
_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": AXIS,
    "axes.grid": True,
    "axes.labelcolor": FAINT,
    "axes.prop_cycle": rcsetup.cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlepad": 10,
    "axes.titlesize": 12,
    "axes.titleweight": "bold",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 10.5,
    "grid.color": BLANK,
    "legend.fontsize": 10,
    "legend.frameon": False,
    "lines.linewidth": 2,
    "svg.hashsalt": "rekwire",  # the same figure is the same file
    "text.color": INK,
    "text.parse_math": False,  # a name with dollar signs stays text
    "text.usetex": False,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
}


def styled(function: Callable[P, T]) -> Callable[P, T]:
    """Draw in rekwire's style for the length of a call."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with matplotlib.rc_context(_STYLE):
            return function(*args, **kwargs)

    return call


class _ShownFigure(Figure):
    def _repr_png_(self) -> bytes:  # a notebook shows only pyplot's figures by itself
        return render(self, "png", dpi=110)


def panel(
    title: str,
    xlabel: str = "",
    ylabel: str = "",
    ax: Axes | None = None,
    size: tuple[float, float] = (5.4, 3.4),
) -> tuple[Figure, Axes]:
    """A figure with one labelled plot: a new one, or the one that holds `ax`."""
    ax = ax or _ShownFigure(size, layout="constrained").subplots()
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure, ax


def count_axis(ax: Axes, log: bool = False) -> None:
    """Label the x axis with whole numbers, in full."""
    if log:
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter("")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    ax.xaxis.set_major_formatter(lambda count, _: f"{count:,.10g}")


@styled
def render(figure: Figure, kind: str, dpi: int = 200, note: str | None = None) -> bytes:
    """`figure` as a PNG or SVG file, with `note` in its metadata."""
    file, undated = io.BytesIO(), {"Date": None} if kind == "svg" else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # tables give such a name in full
        figure.savefig(file, format=kind, dpi=dpi, metadata={"Source": note, **undated})
    return file.getvalue()


def themed_svg(figure: Figure) -> str:
    """`figure` as an SVG file that turns dark with the page."""
    svg = render(figure, "svg", dpi=150).decode()
    for name, (light, _) in THEME.items():
        svg = svg.replace(f": {light}", f": var(--{name})")
    # The corners of paths are most of the file, and need only a hundredth of a point.
    svg = re.sub(r"(?m)^(L -?\d+\.\d\d)\d+( -?\d+\.\d\d)\d+", r"\1\2", svg)
    dark = f"@media (prefers-color-scheme: dark) {{ :root {{ {DARK} }} }}"
    return svg.replace("</style>", f":root {{ {LIGHT} }} {dark}</style>", 1)
