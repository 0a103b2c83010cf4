"""Sending a surrogate's function to another process."""

import importlib
import operator
import pickle
import sys
from contextlib import suppress
from typing import Any

import cloudpickle

Parcel = tuple[tuple[str, str] | None, bytes]


def pack(wrapper: Any) -> Parcel:
    """Return the name under which `wrapper` can be imported, if any, and its pickled function.

    A decorated function cannot be pickled by its name, which now belongs to the wrapper.
    """
    name = wrapper.__module__, getattr(wrapper, "__qualname__", "")
    try:
        is_named = operator.attrgetter(name[1])(sys.modules.get(name[0])) is wrapper
    except AttributeError:
        is_named = False
    if not is_named:
        return None, cloudpickle.dumps(wrapper.function)
    if name[0] == "__main__":  # Some pools' workers, such as joblib's, do not run the script.
        with suppress(TypeError, pickle.PicklingError, RecursionError):
            return name, cloudpickle.dumps(wrapper.function)
    return name, b""


def unpack(parcel: Parcel) -> Any:
    """Return the function of a parcel."""
    name, pickled = parcel
    try:
        if name:
            return operator.attrgetter(name[1])(importlib.import_module(name[0])).function
    except AttributeError:
        if not pickled:
            raise
    return pickle.loads(pickled)
