"""Objects as a JSON document and a list of arrays, and back. docs/files.md gives the format."""

import inspect
import math
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from gymnasium import spaces

import rekwire
from rekwire.core import checks
from rekwire.core.errors import BadValueError
from rekwire.core.saveable import Saveable
from rekwire.core.spaces import MAX_COLUMNS

MAX_DEPTH = 64
_MAX_EMPTY_ROWS = 2**20
_MAX_PARTS = 16  # objects that are not learners; an agent has about half as many
_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefd"}
# A file names classes only; these are the places to look, in order.
_HOMES = ("agents", "models", "planning", "learners", "features", "envs")
_ELSEWHERE = {"Task": "rekwire", "KwikRegressor": "rekwire", "Surrogate": "rekwire.regression"}
_SPACES = {
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
    "Box": ("low", "high"),
    "Tuple": ("spaces",),
    "Dict": ("spaces",),
}


class MissingCallableError(BadValueError):
    """The file is sound, but `load` was not given a function that it needs."""


def find_class(name: str) -> type[Saveable] | None:
    """The class that a file may build under this name, if any."""
    for home in (getattr(rekwire, home) for home in _HOMES):
        if name in home.__all__:
            found = getattr(home, name)
            break
    else:
        found = getattr(import_module(_ELSEWHERE[name]), name) if name in _ELSEWHERE else None
    is_saveable = isinstance(found, type) and issubclass(found, Saveable)
    return found if is_saveable and name != "FeatureMap" else None  # a base, though not abstract


def is_ours(value: object) -> bool:
    """Whether a file can name the class of `value`."""
    return find_class(type(value).__name__) is type(value)


class Encoder:
    """Turns values into JSON, in which every object is tagged, and a list of arrays."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray[Any, Any]] = []

    def encode(self, value: Any, keyword: str | None = None, depth: int = 0) -> Any:
        """`keyword` is the setting that holds `value`, and None in learned state."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        depth = _deeper(depth)
        if isinstance(value, np.ndarray) and value.dtype.name in _DTYPES:
            self.arrays.append(value.astype(value.dtype.newbyteorder("<"), copy=False))
            return {"array": len(self.arrays) - 1, "dtype": value.dtype.name, "shape": value.shape}
        if isinstance(value, list | tuple):
            items = [self.encode(item, keyword, depth) for item in value]
            if any(isinstance(item, dict) and "callable" in item for item in items):
                return {"callable": keyword}
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            checks.whole("the size of a dict", len(value), 0, MAX_COLUMNS)
            pairs = value.items()
            return {"dict": [[self.encode(k), self.encode(v, keyword, depth)] for k, v in pairs]}
        if keyword is None:
            raise BadValueError(f"A {type(value).__name__} cannot be saved: {value!r:.80}.")
        if isinstance(value, spaces.Space):
            return self._space(value, depth)
        if isinstance(value, Saveable) and is_ours(value):
            settings = {k: self.encode(v, k, depth) for k, v in value.settings().items()}
            return {"class": type(value).__name__, "settings": settings}
        return {"callable": keyword}

    def _space(self, space: Any, depth: int) -> dict[str, Any]:
        kind = next(name for name in _SPACES if isinstance(space, getattr(spaces, name)))
        fields, node = [getattr(space, field) for field in _SPACES[kind]], {"space": kind}
        if kind == "Discrete" and space.dtype != np.int64:
            node["dtype"] = space.dtype.name
        elif kind == "Box" and space.dtype.name not in _DTYPES:  # its bytes differ by platform
            fields, node["dtype"] = [field.astype(float) for field in fields], "longdouble"
        return node | {"fields": [self.encode(field, kind, depth) for field in fields]}


class Decoder:
    """The inverse of `Encoder`. It builds only spaces and the package's own classes.

    Each constructor checks its own size. `budget` is the bytes that they may hold together.
    """

    def __init__(
        self, read: Callable[[int], bytes], callables: dict[str, Any], budget: int
    ) -> None:
        self.used: set[str] = set()
        self._read, self._callables, self._budget = read, callables, budget
        self._arrays_read: set[int] = set()
        self._counted: set[int] = set()
        self._parts = 0

    def afresh(self) -> "Decoder":
        """Another decoder of the same file, with what is left of the budget."""
        return Decoder(self._read, self._callables, self._budget)

    def decode(self, node: Any, building: bool = False, depth: int = 0) -> Any:
        """Unless `building`, only plain data is taken: no objects, spaces or functions."""
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"float": str(text)}:
                return float(text)
        depth = _deeper(depth)
        match node:
            case list():
                return [self.decode(item, building, depth) for item in node]
            case {"tuple": list(items)}:
                return tuple(self.decode(item, building, depth) for item in items)
            case {"dict": list(pairs)}:
                checks.whole("the size of a dict", len(pairs), 0, MAX_COLUMNS)
                return {self.decode(k): self.decode(v, building, depth) for k, v in pairs}
            case {"array": int(index), "dtype": str(dtype), "shape": list(shape)}:
                return self._array(index, dtype, shape)
            case {"space": str(kind), "fields": list(fields)} if building:
                fields = [self.decode(field, True, depth) for field in fields]
                return _space(kind, fields, node.get("dtype"))
            case {"class": str(name), "settings": dict(settings)} if building:
                if (cls := find_class(name)) is None:
                    raise BadValueError(f"it holds a {name!r:.60}, which this rekwire lacks.")
                arguments = {k: self.decode(v, True, depth) for k, v in settings.items()}
                return self._build(cls, arguments)
            case {"callable": str(keyword)} if building and keyword.isidentifier():
                if keyword not in self._callables:
                    raise MissingCallableError(
                        f"Your own {keyword:.60} is not saved in the file; pass it again: "
                        f"load(path, {keyword:.60}=...)."
                    )
                self.used.add(keyword)
                return self._callables[keyword]
        raise BadValueError("it holds an entry of an unknown kind, or one that is out of place.")

    def _build(self, cls: type[Saveable], settings: dict[str, Any]) -> Saveable:
        self._parts += not hasattr(cls, "learn_one")
        if self._budget < 0 or self._parts > _MAX_PARTS:
            raise BadValueError("it asks for far more memory or objects than its data could fill.")
        thing = cls(**settings)
        self._budget -= _bytes_held(thing, self._counted)
        return thing

    def _array(self, index: int, dtype: str, shape: list[int]) -> Any:
        if dtype not in _DTYPES or index in self._arrays_read:
            raise BadValueError(f"array {index} has an unknown type or is used twice.")
        self._arrays_read.add(index)
        raw = np.uint8 if dtype == "bool" else np.dtype(dtype).newbyteorder("<")
        array = np.frombuffer(self._read(index), raw).reshape(shape).astype(dtype)
        if not array.size:  # it takes no bytes, but could claim rows without end
            rows = math.prod(array.shape[: array.shape.index(0)])
            checks.whole("the length of an empty array", rows, 0, _MAX_EMPTY_ROWS)
            checks.whole("the width of an empty array", max(array.shape), 0, 2**24)
        return array


def _deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise BadValueError(f"Its contents are nested more than {MAX_DEPTH} deep.")
    return depth + 1


def _bytes_held(thing: object, counted: set[int]) -> int:
    """The size of the arrays and containers in `thing` whose ids are not yet in `counted`."""
    total, queue = 0, [thing]
    while queue:
        if id(item := queue.pop()) in counted:
            continue
        if isinstance(item, np.ndarray):
            queue.append(item.base)
        elif isinstance(item, list | tuple):
            queue += item
        elif type(item).__module__.startswith("rekwire."):
            queue += getattr(item, "__dict__", {}).values()
        else:
            continue
        counted.add(id(item))
        total += sys.getsizeof(item)
    return total


def _space(kind: str, fields: list[Any], dtype: str | None) -> spaces.Space[Any]:
    arguments = dict(zip(_SPACES[kind], fields, strict=True))
    if dtype not in (None, "longdouble", *_DTYPES):
        raise BadValueError("a space has an unknown type.")
    if kind in ("Box", "MultiDiscrete"):
        arguments["dtype"] = dtype or fields[0].dtype
        checks.whole("the size of a space", fields[0].size, 0, MAX_COLUMNS)
    elif kind == "Discrete":
        if dtype and "dtype" in inspect.signature(spaces.Discrete.__init__).parameters:
            arguments["dtype"] = dtype  # Gymnasium 1.0 has only int64
    elif kind == "Dict":  # as pairs, or Gymnasium would sort the keys
        arguments["spaces"] = list(fields[0].items())
    space: spaces.Space[Any] = getattr(spaces, kind)(**arguments)
    return space
