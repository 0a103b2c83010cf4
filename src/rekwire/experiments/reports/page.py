"""One self-contained HTML page, built in reading order. All text is escaped."""

import base64
import hashlib
import importlib.resources
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from rekwire.core.errors import BadValueError, unknown_name
from rekwire.core.files import PathLike, replacing
from rekwire.experiments.reports.drawing import DARK, LIGHT, render, themed_svg

FORMATS = ("png", "svg")


class Page:
    """Blocks of text, figures and tables under a title."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self.title, self.subtitle = title, subtitle
        self.figures: dict[str, Figure] = {}  # by file stem; of a slider, the last
        self._blocks: list[dict[str, Any]] = []

    def section(self, heading: str, text: str = "") -> None:
        """Start a section."""
        self._blocks.append({"kind": "section", "heading": heading, "text": text})

    def text(self, text: str) -> None:
        """Add a paragraph."""
        self._blocks.append({"kind": "text", "text": text})

    def warning(self, text: str) -> None:
        """Add a paragraph that stands out."""
        self._blocks.append({"kind": "warning", "text": text})

    def code(self, text: str) -> None:
        """Add something to type."""
        self._blocks.append({"kind": "code", "text": text})

    def facts(self, tiles: Iterable[tuple[str, object, str]]) -> None:
        """Add headline figures, each as (label, value, note)."""
        self._blocks.append({"kind": "facts", "tiles": list(tiles)})

    def table(self, header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
        """Add a table. Floats get four significant digits."""
        cells = [[f"{c:.4g}" if isinstance(c, float) else str(c) for c in row] for row in rows]
        self._blocks.append({"kind": "table", "header": header, "rows": cells})

    def figure(self, figure: Figure, name: str, caption: str = "") -> None:
        """Add a figure. Neighbouring figures share a row."""
        if not (self._blocks and self._blocks[-1]["kind"] == "figures"):
            self._blocks.append({"kind": "figures", "figures": []})
        self._blocks[-1]["figures"].append((figure, caption))
        self.figures[name] = figure

    def slider(
        self,
        labels: Sequence[str],
        figures: Mapping[str, Sequence[Figure]],
        caption: str = "",
        name: str = "Moment in training",
    ) -> None:
        """Add a row of figures that each have a version for every label, with a slider."""
        frames = list(zip(labels, zip(*figures.values(), strict=True), strict=True))
        self._blocks.append({"kind": "slider", "frames": frames, "text": caption, "name": name})
        self.figures |= {stem: versions[-1] for stem, versions in figures.items()}

    def html(self) -> str:
        """The page. It asks for nothing from the network."""
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters |= {"address": _address, "described": _described}
        source = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
        return environment.from_string(source).render(
            page=self, blocks=self._blocks, light=LIGHT, dark=DARK
        )

    def may_replace(self, path: Path, is_named: bool) -> bool:
        """Whether `path` is free or has this page; or any report, if the user named it."""
        title = jinja2.Template("<title>{{ title }}", autoescape=True).render(title=self.title)
        return _is_replaceable(path, f"{'' if is_named else title} · rekwire</title>")

    def write(self, path: PathLike) -> Path:
        """Write the page to `path`."""
        content = self.html().encode(errors="replace")
        with replacing(path) as file:
            file.write(content)
        return Path(path)

    def write_figures(self, folder: PathLike, kind: str, owner: str = "report") -> list[Path]:
        """Write each figure to `folder`, as "png" or "svg", and replace only earlier versions.

        If another file is in the way, all names begin with `owner`, the stem of the page's file.
        """
        require_format(kind)
        mark = hashlib.sha256(ascii((owner, self.title)).encode()).hexdigest()[:20]
        for prefix in ("", f"{owner}-"):
            stems = (re.sub(r"[^\w-]+", "-", prefix + name) for name in self.figures)
            paths = [Path(folder, f"{stem}.{kind}") for stem in stems]
            if not (others := [path for path in paths if not _is_replaceable(path, mark)]):
                break
        else:
            raise BadValueError(f"{others[0]} is not from this report. Choose another --out.")
        for path, figure in zip(paths, self.figures.values(), strict=True):
            with replacing(path) as file:
                file.write(render(figure, kind, note=f"rekwire {mark}"))
        return paths


def _is_replaceable(path: Path, mark: str) -> bool:
    """Whether there is nothing to lose at `path`, or a file that has `mark` near its start."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return not start or mark.encode(errors="replace") in start


def require_format(kind: str) -> None:
    """Refuse a kind of picture that `write_figures` does not write."""
    if kind not in FORMATS:
        raise unknown_name("picture format", kind, FORMATS)


def _address(figure: Figure) -> str:
    # Browsers run nothing in an SVG that is the source of an image.
    return "data:image/svg+xml;base64," + base64.b64encode(themed_svg(figure).encode()).decode()


def _described(figure: Figure) -> str:
    return "; ".join(filter(None, (ax.get_title("left") for ax in figure.axes))) or "Figure"
