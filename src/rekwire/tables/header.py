"""Where a sheet's data begins and ends: titles, the header, units and totals."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

from rekwire.tables.cells import PLACEHOLDERS
from rekwire.tables.numbers import is_like_number
from rekwire.tables.times import is_like_time

Row = Sequence[Any]
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?")


def folded(name: Any) -> str:
    """Return a name without its letter case, padding and way of composing accents."""
    return unicodedata.normalize("NFKC", "" if name is None else str(name)).strip().casefold()


def header_score(row: Row, expected: Collection[str]) -> tuple[int, bool, int]:
    """Rank a row as the header: by the `expected` names in it, then by being words, and many."""
    texts = [text for cell in row if (text := folded(cell))]
    named = len(set(texts) & set(map(folded, expected)))
    return named, bool(named) and not any(map(_is_value, texts)), len(texts)


def is_units(row: Row, below: Sequence[Row]) -> bool:
    """Return whether a row has no values, but words or dashes where the rows below have them."""
    texts = [folded(cell) for cell in row]
    if any(_is_value(text) for text in texts if text not in PLACEHOLDERS):
        return False
    for column, text in enumerate(texts):
        cells = [folded(other[column]) for other in below if column < len(other)]
        holds_values = 2 * sum(map(_is_value, cells)) > sum(map(bool, cells))
        if holds_values and (text not in PLACEHOLDERS or set(texts) <= {"", "-"}):
            return True
    return False


def is_total(row: Row, above: Sequence[Row]) -> bool:
    """Return whether a last row calls itself a total, as none of those above it does."""

    def says_so(cells: Row) -> bool:
        return bool(_TOTAL.fullmatch(next(filter(None, map(folded, cells)), "")))

    return says_so(row) and not any(map(says_so, above))


def _is_value(text: str) -> bool:
    return is_like_number(text) or is_like_time(text, None)
