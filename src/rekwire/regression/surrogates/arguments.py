"""A call's arguments as numbers, and a setting that holds the rest."""

import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

from rekwire.core import checks
from rekwire.core.errors import BadValueError

MAX_INPUTS = 100
NUMBER = "\0"  # stands in a setting where the arguments held a number


def snapshot(value: Any) -> Any:
    """Return arguments with their containers copied, since callers reuse those."""
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    return value.copy() if hasattr(value, "tolist") and hasattr(value, "copy") else value


def flatten(value: Any, inputs: list[float]) -> Hashable:
    """Append the numbers in `value` to `inputs`, and return the rest of it."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        inputs.append(float(value))
        return NUMBER
    if isinstance(value, list | tuple):
        return tuple(flatten(item, inputs) for item in value)
    if isinstance(value, dict):
        return tuple((key, flatten(value[key], inputs)) for key in sorted(value, key=str))
    if hasattr(value, "tolist"):
        checks.whole("the size of an array argument", np.size(value), 0, MAX_INPUTS)
        return flatten(value.tolist(), inputs)
    if not isinstance(value, Hashable):
        raise BadValueError(
            f"A surrogate cannot take a {type(value).__name__}. Pass numbers, arrays, lists "
            "and dicts of them, or hashable settings such as text."
        )
    return value
