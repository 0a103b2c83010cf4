"""Checks on arguments. Each returns the value in the form that compiled code expects."""

import inspect
import math
import operator
import reprlib
from typing import Any

import numpy as np

from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError

MAX_BYTES = 2**30


def finite(name: str, value: Any) -> float:
    """`value` as a float that is neither NaN nor infinite."""
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, OverflowError):
        pass
    shown = reprlib.repr(value.item() if isinstance(value, np.generic) else value)
    raise BadValueError(f"{name} is {shown}; it must be a finite number.")


def positive(name: str, value: Any) -> float:
    """`value` as a finite float above 0."""
    if (number := finite(name, value)) <= 0:
        raise BadValueError(f"{name} is {value}; it must be above 0.")
    return number


def non_negative(name: str, value: Any) -> float:
    """`value` as a finite float of at least 0."""
    if (number := finite(name, value)) < 0:
        raise BadValueError(f"{name} is {value}; it must be at least 0.")
    return number


def probability(name: str, value: Any) -> float:
    """`value` as a float strictly between 0 and 1."""
    if not 0 < (number := finite(name, value)) < 1:
        raise BadValueError(f"{name} is {value}; it must lie strictly between 0 and 1.")
    return number


def whole(name: str, value: Any, low: int = 1, high: int = 2**62) -> int:
    """`value` as an int from `low` to `high`, both included."""
    try:
        number = operator.index(value)
    except TypeError:
        raise BadValueError(f"{name} is {reprlib.repr(value)}; it must be an integer.") from None
    if number < low:
        raise BadValueError(f"{name} is {number:,}; it must be at least {low:,}.")
    if number > high:
        raise BadValueError(f"{name} is {number:,}; the limit is {high:,}.")
    return number


def flag(name: str, value: Any) -> bool:
    """`value` as a bool, refusing what is merely truthy, such as the text "false"."""
    if not isinstance(value, bool | np.bool_):
        raise BadValueError(f"{name} is {reprlib.repr(value)}; it must be True or False.")
    return bool(value)


def interval(name: str, value: Any) -> tuple[float, float]:
    """`value` as a finite pair (low, high) with low <= high."""
    try:
        low, high = value
    except (TypeError, ValueError):
        raise BadValueError(f"{name} is {reprlib.repr(value)}; pass (low, high).") from None
    low, high = finite(f"{name}[0]", low), finite(f"{name}[1]", high)
    if low > high:
        raise BadValueError(f"{name} is ({low:g}, {high:g}); the low end must come first.")
    return low, high


def vector(name: str, value: Any, size: int) -> Floats:
    """A new, contiguous float64 vector of `size` finite numbers."""
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise BadValueError(f"{name} is {reprlib.repr(value)}; pass {size} numbers.") from None
    if array.shape != (size,):
        raise BadValueError(f"{name} has shape {array.shape}; pass a flat vector of {size}.")
    # Summing a list is the quickest test on the short vectors that are the common case.
    if not math.isfinite(sum(array.tolist()) if size < 48 else array.sum()):
        index = int(np.argmax(np.where(np.isfinite(array), np.abs(array), np.inf)))
        raise BadValueError(f"{name}[{index}] is {array[index]}; it must be a finite number.")
    return array


def fits_memory(what: str, floats: float, remedy: str) -> None:
    """Refuse, before allocating, a table of `floats` numbers that would pass 1 GiB."""
    if 8 * floats > MAX_BYTES:
        size = min(8 * floats, 10**300) / 2**30
        raise BadValueError(f"{what} would take {size:,.3g} GiB; the limit is 1 GiB. {remedy}")


def reward(value: Any) -> float:
    """A reward as a finite float. Environments often compute one as an array of one number."""
    if type(value) is float and math.isfinite(value):
        return value
    is_array = type(value) is np.ndarray and value.size == 1
    return finite("The reward", value.item() if is_array else value)


def function_of(name: str, value: Any, *parameters: str) -> Any:
    """A function that takes these parameters, in order."""
    try:
        inspect.signature(value).bind(*parameters)
    except TypeError:
        raise BadValueError(f"{name} must be a function of ({', '.join(parameters)}).") from None
    except ValueError:  # compiled code may show no signature
        pass
    return value
