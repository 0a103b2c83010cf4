"""Saved files: a zip of one JSON document and raw arrays. docs/files.md gives the format."""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

import rekwire
from rekwire.core import checks
from rekwire.core.errors import BadValueError, RekwireError
from rekwire.core.files import PathLike, replacing
from rekwire.core.saveable import Saveable
from rekwire.core.spaces import MAX_COLUMNS

FORMAT_VERSION = 1
MAX_FILE_BYTES = 4 * 2**30
MAX_DOCUMENT_BYTES = 64 * 2**20
_DOCUMENT = "rekwire.json"
_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefd"}
# A file names classes only; these are the places to look, in order.
_HOMES = ("agents", "models", "planning", "learners", "features", "envs")
_ELSEWHERE = ("Task", "KwikRegressor")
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


def save(thing: Saveable, path: PathLike) -> None:
    """Write an agent, learner or regressor to `path`, which is replaced only on success."""
    write(thing, path, {})


def load(path: PathLike, **callables: Any) -> Any:
    """Open what `save` wrote. Functions are not saved: pass them again, by their keywords."""
    return read(path, callables)[0]


def write(thing: Saveable, path: PathLike, attached: dict[str, Any]) -> None:
    """`save`, with plain data `attached` in the same file."""
    if not (isinstance(thing, Saveable) and _is_ours(thing)):
        raise BadValueError(
            f"A {type(thing).__name__} cannot be saved; rekwire's own agents, learners and "
            "regressors can."
        )
    encoder = _Encoder()
    document = {
        "format": FORMAT_VERSION,
        "thing": encoder.encode(thing, "thing"),
        "state": encoder.encode(thing.state()),
        "attached": encoder.encode(attached),
    }
    text = json.dumps(document).encode()
    size = len(text) + sum(array.nbytes for array in encoder.arrays)
    if len(text) > MAX_DOCUMENT_BYTES or size > MAX_FILE_BYTES:
        raise BadValueError(f"This {type(thing).__name__} is too large for a saved file.")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for index, array in enumerate(encoder.arrays):
            archive.writestr(zipfile.ZipInfo(f"arrays/{index}"), array.tobytes())


def read(path: PathLike, callables: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """`load`, with the data that was attached."""
    with _reading(path, callables) as (document, decoder):
        thing = decoder.decode(document["thing"])
        thing.restore(decoder.decode(document["state"]))
        attached = dict(decoder.decode(document["attached"]))
    for name in callables.keys() - decoder.used:
        raise BadValueError(f"load() was given {name}=, but {path} was saved without one.")
    return thing, attached


def read_state(path: PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
    """The saved state and the attached data, without building the object or its functions."""
    with _reading(path, {}) as (document, decoder):
        return dict(decoder.decode(document["state"])), dict(decoder.decode(document["attached"]))


@contextmanager
def _reading(
    path: PathLike, callables: dict[str, Any]
) -> Iterator[tuple[dict[str, Any], "_Decoder"]]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield _open_document(archive), _Decoder(archive, callables)
    except MissingCallableError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise BadValueError(f"Cannot open {path}: {error.strerror}.") from None
    except RekwireError as error:
        raise BadValueError(f"Cannot open {path}: {error}") from None
    except Exception as error:  # a damaged file can make any step fail in any way
        raise BadValueError(
            f"Cannot open {path}: it is damaged, or is not a rekwire file ({error!s:.200})."
        ) from error


def _open_document(archive: zipfile.ZipFile) -> dict[str, Any]:
    members = archive.infolist()
    # Stored members that do not overlap cannot take more memory than the file takes on disk.
    stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
    size = sum(member.file_size for member in members)
    if not stored or size > min(archive.start_dir, MAX_FILE_BYTES):
        raise BadValueError("it is compressed or too large, so it was not written by rekwire.")
    checks.whole("its JSON size", archive.getinfo(_DOCUMENT).file_size, 0, MAX_DOCUMENT_BYTES)
    document: dict[str, Any] = json.loads(archive.read(_DOCUMENT))
    if checks.whole("its format", document["format"]) > FORMAT_VERSION:
        raise BadValueError(
            f"it has format {document['format']}, from a newer rekwire; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade rekwire."
        )
    return document


def _find_class(name: str) -> type[Saveable] | None:
    for home in (getattr(rekwire, home) for home in _HOMES):
        if name in home.__all__:
            found = getattr(home, name)
            break
    else:
        found = getattr(rekwire, name) if name in _ELSEWHERE else None
    return found if isinstance(found, type) and issubclass(found, Saveable) else None


def _is_ours(value: object) -> bool:
    return _find_class(type(value).__name__) is type(value)


class _Encoder:
    """Turns values into JSON, in which every object is tagged, and a list of arrays."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray[Any, Any]] = []

    def encode(self, value: Any, keyword: str | None = None) -> Any:
        """`keyword` is the setting that holds `value`, and None in learned state."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) and value.dtype.name in _DTYPES:
            self.arrays.append(value.astype(value.dtype.newbyteorder("<"), copy=False))
            return {"array": len(self.arrays) - 1, "dtype": value.dtype.name, "shape": value.shape}
        if isinstance(value, spaces.Space):
            kind = next(name for name in _SPACES if isinstance(value, getattr(spaces, name)))
            fields = [self.encode(getattr(value, field)) for field in _SPACES[kind]]
            return {"space": kind, "fields": fields}
        if isinstance(value, Saveable) and _is_ours(value):
            settings = {name: self.encode(item, name) for name, item in value.settings().items()}
            return {"class": type(value).__name__, "settings": settings}
        if isinstance(value, list | tuple):
            items = [self.encode(item, keyword) for item in value]
            if any(isinstance(item, dict) and "callable" in item for item in items):
                return {"callable": keyword}
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            return {"dict": [[self.encode(k), self.encode(v, keyword)] for k, v in value.items()]}
        if keyword is not None:
            return {"callable": keyword}
        raise BadValueError(f"A {type(value).__name__} cannot be saved: {value!r:.80}.")


class _Decoder:
    """The inverse of `_Encoder`. It builds only spaces and the package's own classes."""

    def __init__(self, archive: zipfile.ZipFile, callables: dict[str, Any]) -> None:
        self.archive, self.callables = archive, callables
        self.used: set[str] = set()
        self._arrays_read: set[int] = set()

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"float": str(text)}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.decode(items))
            case {"dict": list(pairs)}:
                return dict(self.decode(pairs))
            case {"array": int(index), "dtype": str(dtype), "shape": list(shape)}:
                return self._array(index, dtype, shape)
            case {"space": str(kind), "fields": list(fields)}:
                return _space(kind, self.decode(fields))
            case {"class": str(name), "settings": dict(settings)}:
                if (cls := _find_class(name)) is None:
                    raise BadValueError(f"it holds a {name!r:.60}, which this rekwire lacks.")
                return cls(**{key: self.decode(value) for key, value in settings.items()})
            case {"callable": str(keyword)}:
                if keyword not in self.callables:
                    raise MissingCallableError(
                        f"Your own {keyword} is not saved in the file; pass it again: "
                        f"load(path, {keyword}=...)."
                    )
                self.used.add(keyword)
                return self.callables[keyword]
            case dict():
                raise BadValueError("it holds an entry of an unknown kind.")
        return node

    def _array(self, index: int, dtype: str, shape: list[int]) -> Any:
        if dtype not in _DTYPES or index in self._arrays_read:
            raise BadValueError(f"array {index} has an unknown type or is used twice.")
        self._arrays_read.add(index)
        data = self.archive.read(f"arrays/{index}")
        raw = np.uint8 if dtype == "bool" else np.dtype(dtype).newbyteorder("<")
        return np.frombuffer(data, raw).reshape(shape).astype(dtype)


def _space(kind: str, fields: list[Any]) -> spaces.Space[Any]:
    arguments = dict(zip(_SPACES[kind], fields, strict=True))
    if kind in ("Box", "MultiDiscrete"):
        arguments["dtype"] = fields[0].dtype
        checks.whole("the size of a space", fields[0].size, 1, MAX_COLUMNS)
    elif kind == "Dict":  # as pairs, or Gymnasium would sort the keys
        arguments["spaces"] = list(fields[0].items())
    space: spaces.Space[Any] = getattr(spaces, kind)(**arguments)
    return space
