"""How a file is written, as flags. docs/tables.md gives their meaning."""

from typing import Annotated, Any

from typer import Context, Option

Delimiter = Annotated[str | None, Option(help="Such as ';' or 'tab', if it is not found.")]
DecimalMark = Annotated[str | None, Option(help="The decimal mark, if it is in doubt.")]
Thousands = Annotated[str | None, Option(help="The mark between groups of digits.")]
DateFormat = Annotated[str | None, Option(help="Such as '%d/%m/%Y', if the order is in doubt.")]
Missing = Annotated[list[str] | None, Option(help="A further way to write a missing value.")]
Encoding = Annotated[str, Option(help="Such as cp1252 or utf-16.")]
SkipLines = Annotated[int, Option(help="How many first lines to pass over.")]
SkipBadRows = Annotated[bool, Option("--skip-bad-rows", help="Count unreadable rows and go on.")]


def given(context: Context) -> dict[str, Any]:
    """A command's values of these flags, as `open_table` takes them."""
    from rekwire.tables.table import TABLE_OPTIONS

    return {name: context.params[name] for name in TABLE_OPTIONS}
