"""Options and output that several commands share."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from rekwire.core.errors import BadValueError
from rekwire.core.text import text_table as text_table

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
EnvArgs = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="KEY=VALUE", help="An argument for the environment."),
]
Out = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Where to keep the results.")]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Processes to run in.  [default: one a core]")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]


def parse_value(text: str) -> Any:
    """A number, list, true, false or null as in JSON (or Python's spelling); else the text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except (ValueError, RecursionError):
        return text


def parse_pairs(
    option: str, pairs: list[str] | None, parse: Callable[[str], Any] = parse_value
) -> dict[str, Any]:
    """Repeated KEY=VALUE options as a dict."""
    parsed = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise BadValueError(f"{option} takes KEY=VALUE, but got {pair!r}.")
        parsed[key] = parse(text)
    return parsed


def emit(as_json: bool, result: dict[str, Any], text: str) -> None:
    """Print `text`, or `result` as strict JSON, in which what is not finite is null."""
    print(json.dumps(_finite(result)) if as_json else printable(text))


@contextmanager
def stoppable(out: Path | None) -> Iterator[None]:
    """Turn Ctrl-C among many runs into a word on how to continue."""
    try:
        yield
    except KeyboardInterrupt:
        kept = "The same command continues" if out else "With --out, finished runs are kept"
        typer.echo(f"Stopped. {kept}.", err=True)
        raise typer.Exit(130) from None


def printable(text: str) -> str:
    """`text` without the control characters by which a file could command a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def _finite(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
