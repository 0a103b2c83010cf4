"""Tables as plain text."""

from collections.abc import Iterable, Sequence


def text_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> str:
    """Rows in aligned columns."""
    lines = [[str(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
