"""The `rekwire` command."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

import rekwire
from rekwire.cli.audit import audit
from rekwire.cli.common import printable
from rekwire.cli.compare import compare
from rekwire.cli.evaluate import evaluate
from rekwire.cli.export import export
from rekwire.cli.learn import learn
from rekwire.cli.regress import regress
from rekwire.cli.report import report
from rekwire.cli.reproduce import reproduce
from rekwire.cli.train import train
from rekwire.core.errors import RekwireError

app = typer.Typer(
    help="Learning that knows what it knows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (train, learn, evaluate, export, report, compare, regress, audit, reproduce):
    _first_sentence = (_command.__doc__ or "").split(".")[0]
    app.command(no_args_is_help=True, short_help=f"{_first_sentence}.")(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rekwire {rekwire.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line. A user's mistake gets a short message and no traceback."""
    atexit.register(gc.freeze)  # sweeping Numba's objects would only delay the exit
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe may have an encoding without "±"
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="rekwire")
    except RekwireError as error:
        sys.exit(printable(f"Error: {error}"))
