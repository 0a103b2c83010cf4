"""What an object says about itself so that it can be saved, copied and pickled."""

import inspect
import operator
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rekwire.core.errors import BadValueError

State = Mapping[str, Any]
FINITE = -sys.float_info.max, sys.float_info.max  # for `saved_array`
_LARGEST_COUNT = 2**62


class Saveable:
    """An object that is rebuilt by calling its constructor, then restoring what it learned.

    *Settings* are the constructor's arguments: numbers, text, None, arrays, lists, tuples and
    dicts of those, spaces, other Saveables, and callables (which `load` must be given again).
    *State* is what learning changes: the same, without spaces and callables.
    """

    # Attributes that hold the state, such as "_fit.weights". Each is an array or scalar whose
    # shape and type the settings fix, a Saveable, or a list of those. Extend `state` and
    # `restore` for anything else.
    _state: ClassVar[tuple[str, ...]] = ()

    def settings(self) -> dict[str, Any]:
        """Each constructor argument, read from the attribute of its name; `env` from `task`."""
        return {
            name: getattr(self, "task" if name == "env" else name)
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        }

    def state(self) -> dict[str, Any]:
        """What was learned. Its arrays are the live ones, not copies."""
        return {_key(path): _state_of(operator.attrgetter(path)(self)) for path in self._state}

    def restore(self, state: State) -> None:
        """Take over a saved `state`, in an object fresh from its constructor."""
        for path in self._state:
            parent, _, name = path.rpartition(".")
            owner = operator.attrgetter(parent)(self) if parent else self
            current = getattr(owner, name)
            restored = _restored(_key(path), current, state[_key(path)])
            if restored is not current:
                setattr(owner, name, restored)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (_outline(self), self.state())


@dataclass
class _Outline:
    """A Saveable's settings without its state, which the outermost object restores."""

    cls: type[Saveable]
    settings: dict[str, Any]


def _outline(value: Any) -> Any:
    if isinstance(value, Saveable):
        return _Outline(type(value), {k: _outline(v) for k, v in value.settings().items()})
    return type(value)(map(_outline, value)) if type(value) in (list, tuple) else value


def _construct(value: Any) -> Any:
    if isinstance(value, _Outline):
        return value.cls(**{name: _construct(item) for name, item in value.settings.items()})
    return type(value)(map(_construct, value)) if type(value) in (list, tuple) else value


def _rebuild(outline: _Outline, state: State) -> Saveable:
    thing: Saveable = _construct(outline)
    thing.restore(state)
    return thing


def saved_array(
    name: str,
    value: Any,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    within: tuple[float, float] | None = None,
    *,
    gaps: bool = False,
) -> NDArray[Any]:
    """A copy of a saved array, once checked. None in `shape` allows any length; `gaps`, NaN."""
    if not (
        isinstance(value, np.ndarray)
        and value.dtype == dtype
        and value.ndim == len(shape)
        and all(want in (None, have) for want, have in zip(shape, value.shape, strict=True))
    ):
        raise BadValueError(f"{name} is not an array of {np.dtype(dtype)} with shape {shape}.")
    if not gaps and np.isnan(value).any():
        raise BadValueError(f"{name} holds NaN.")
    if within and ((value < within[0]) | (value > within[1])).any():
        raise BadValueError(f"{name} has entries outside {within}.")
    return value.copy()


def _key(path: str) -> str:
    return ".".join(name.lstrip("_") for name in path.split("."))


def _state_of(value: Any) -> Any:
    if isinstance(value, Saveable):
        return value.state()
    return [_state_of(item) for item in value] if isinstance(value, list) else value


def _restored(name: str, current: Any, saved: Any) -> Any:
    if isinstance(current, Saveable):
        current.restore(saved)
    elif isinstance(current, np.ndarray):  # in place, because compiled parts share it
        current[...] = saved_array(name, saved, current.dtype, current.shape)
    elif isinstance(current, list):
        current[:] = [_restored(name, *pair) for pair in zip(current, saved, strict=True)]
    else:
        saved = saved.item() if isinstance(saved, np.generic) else saved
        if type(saved) is not type(current):
            raise BadValueError(f"{name} is not of type {type(current).__name__}.")
        if saved != saved or (type(saved) is int and abs(saved) > _LARGEST_COUNT):
            raise BadValueError(f"{name} is NaN, or too large.")
        return saved
    return current
