"""The `rekwire` command."""

import sys
from typing import Annotated

import typer

import rekwire
from rekwire.core.errors import RekwireError

app = typer.Typer(
    help="Learning that knows what it knows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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
    try:
        app(prog_name="rekwire")
    except RekwireError as error:
        sys.exit(f"Error: {error}")
