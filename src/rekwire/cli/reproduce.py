"""`rekwire reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from rekwire.cli.common import Json, Out, Scheduler, Workers, emit, stoppable


def reproduce(
    figure: Annotated[
        str,
        typer.Argument(metavar="FIGURE", help="fig3, fig4, fig5, table, finite, erratum or all."),
    ],
    out: Out = None,
    quick: Annotated[bool, typer.Option("--quick", help="2 runs of each, not 20.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Run the papers' experiments, and set each claim beside what is measured."""
    from rekwire.experiments import reproducing

    with stoppable(out):
        result = reproducing.reproduce(
            figure, out, quick=quick, workers=workers, scheduler=scheduler
        )
    page = None if out is None else str(Path(out, "report.html"))
    closing = f"The figures are in {page}" if page else "For the figures, add --out FOLDER."
    fields = {
        "findings": [finding._asdict() for finding in result.findings],
        "chosen": [trial._asdict() for trial in result.search if trial.chosen],
        "page": page,
    }
    emit(as_json, fields, f"{result}\n\n{closing}")
