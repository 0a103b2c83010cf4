"""The errors that the package raises on purpose."""

import difflib
from collections.abc import Iterable


class RekwireError(Exception):
    """Base of every error that rekwire raises on purpose."""


class BadValueError(RekwireError, ValueError):
    """An argument, observation, label or file that cannot be used."""


class BrokenAssumptionError(BadValueError):
    """The data contradicts something that the user declared."""


def unknown_name(what: str, name: object, valid: Iterable[str]) -> BadValueError:
    """The error for a name that is not among `valid`, with the nearest one that is."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return BadValueError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}.")
