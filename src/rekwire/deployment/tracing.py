"""Arrays that note what is done to them, as the nodes of an ONNX graph.

Code that takes a namespace `xp` runs on them as it does on NumPy. Each holds an example, so NumPy
itself works out shapes and constants. A step's time goes on the number of its nodes, so a run of
indexing and reshaping is merged, and so is one of scaling and shifting.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rekwire.core.arrays import Ints
from rekwire.stats.mlp import Array

# NumPy's names, and those of ONNX.
_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg",
    "absolute": "Abs", "sign": "Sign", "round": "Round", "sqrt": "Sqrt", "exp": "Exp",
    "sin": "Sin", "tanh": "Tanh", "maximum": "Max", "minimum": "Min", "fmax": "Max", "fmin": "Min",
    "clip": "Clip", "isnan": "IsNaN", "equal": "Equal", "less": "Less", "greater": "Greater",
    "less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual", "bitwise_and": "And",
    "bitwise_or": "Or", "matmul": "MatMul",
}  # fmt: skip
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin"}
_LARGE = 2048  # entries from which a matrix is kept in 32 bits, which is several times quicker


class PureStep(Protocol):
    width: int  # of the memory

    def __call__(self, xp: Any, state: Array, memory: Array) -> tuple[Array, Array, Array]:
        """The action, the next memory and whether it knows, for one observation."""


class Traced(NDArrayOperatorsMixin):
    """What an ONNX `operator` makes of `inputs`, which are traced arrays and constants."""

    places: Ints | None = None  # if set, it is only these entries of its input
    affine: "tuple[Traced, Array, Array] | None" = None  # it is that, times a gain, plus an offset

    def __init__(self, example: Array, operator: str, /, *inputs: Array, **attributes: Any) -> None:
        self.example, self.shape, self.dtype = np.asarray(example), example.shape, example.dtype
        self.operator, self.inputs, self.attributes = operator, inputs, attributes

    def __getitem__(self, index: Any) -> Array:
        return _moved(self, lambda places: places[index])

    def __array_ufunc__(self, function: Any, method: str, *given: Array) -> Array:
        return getattr(Tracer(), function.__name__)(*given)

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on its inputs.")


class Tracer:
    """The `xp` of traced arrays. A call that has none among its arguments is left to NumPy."""

    float64 = np.float64

    def __getattr__(self, name: str) -> Callable[..., Array]:
        def call(*given: Array, **options: Any) -> Array:
            with np.errstate(all="ignore"):
                example = getattr(np, name)(*_examples(given), **options)
            if name == "ones_like" or not (example.size and _are_traced(given)):
                return example
            return _noted(name, example, given, options)

        return call

    def look_up(self, key: Traced, keys: Ints) -> Traced:
        """The place of each `key` among `keys`, or 0 if it is not there."""
        places = {"keys_int64s": keys.tolist(), "values_int64s": range(len(keys))}
        key = cast(key, np.int64)
        return Traced(
            key.example, "LabelEncoder", key, domain="ai.onnx.ml", default_int64=0, **places
        )


def cast(x: Array, dtype: Any) -> Array:
    """`x`, traced or not, with that type."""
    if not isinstance(x, Traced):
        return np.asarray(x, dtype)
    if x.dtype == dtype:
        return x
    return Traced(np.zeros(x.shape, dtype), "Cast", x, to=np.dtype(dtype))


def _noted(name: str, example: Array, given: tuple[Array, ...], options: dict[str, Any]) -> Array:
    """The traced result of NumPy's function of that `name`."""
    x, axis = given[0], options.get("axis")
    if name in _OPERATORS:
        return _applied(_OPERATORS[name], example, given)
    if name in ("reshape", "tile", "take") and not _are_traced(given[1:]):
        return _moved(x, lambda places: getattr(np, name)(places, *given[1:], **options))
    if name in (*_REDUCTIONS, "argmax", "argmin") and x.example.size == example.size:
        return example if "arg" in name else Tracer().reshape(x, example.shape)  # of one entry
    if name in _REDUCTIONS:
        axes = np.atleast_1d(np.arange(len(x.shape)) if axis is None else axis)
        return Traced(example, _REDUCTIONS[name], x, axes, keepdims=options.get("keepdims", 0))
    match name:
        case "power" if given[1] == 2:
            return x * x
        case "cos":  # older runtimes have none in 64 bits
            return Tracer().sin(x + np.pi / 2)
        case "asarray":
            return cast(x, example.dtype)
        case "where":
            return _chosen(example, *given)
        case "argmax" | "argmin":
            return Traced(example, f"Arg{name[3:].title()}", x, axis=axis, keepdims=0)
        case "cumsum":
            return Traced(example, "CumSum", x, np.array(axis))
        case "take":
            return Traced(example, "Gather", *given, axis=axis)
        case "stack":
            parts = [
                Tracer().reshape(part, np.expand_dims(_examples(part), axis or 0).shape)
                for part in x
            ]
            return Tracer().concatenate(parts, axis=axis or 0)
        case "concatenate":
            parts = [cast(part, example.dtype) for part in x if np.size(_examples(part))]
            return Traced(example, "Concat", *parts, axis=axis or 0) if parts[1:] else parts[0]
    raise NotImplementedError(f"numpy.{name} cannot be traced.")


def _applied(operator: str, example: Array, given: tuple[Array, ...]) -> Array:
    inputs = [cast(x, np.result_type(*_examples(given))) for x in given]
    match operator, *inputs:
        case ("Add", Traced() as x, np.ndarray() as c) | ("Add", np.ndarray() as c, x):
            return _affine(example, x, 1, c)
        case ("Mul", Traced() as x, np.ndarray() as c) | ("Mul", np.ndarray() as c, x):
            return _affine(example, x, c, 0)
        case "Sub", x, np.ndarray() as c:
            return _affine(example, x, 1, -c)
        case "Div", x, np.ndarray() as c:
            return _affine(example, x, 1 / c, 0)
        case "MatMul", x, np.ndarray() as matrix if matrix.size >= _LARGE:
            narrow = (cast(each, np.float32) for each in (example, x, matrix))
            return cast(Traced(next(narrow), operator, *narrow), example.dtype)
    return Traced(example, operator, *inputs)


def _affine(example: Array, x: Array, gain: Array, offset: Array) -> Array:
    """`x * gain + offset`, merged with any such steps that made `x`."""
    source, before, shift = x.affine or (x, 1, 0)
    gain, offset = (np.asarray(c, x.dtype) for c in (before * gain, shift * gain + offset))
    y = source if (gain == 1).all() else Traced(source.example * gain, "Mul", source, gain)
    if offset.any() or y.shape != example.shape:
        y = Traced(example, "Add", y, np.broadcast_to(offset, example.shape))
    y.affine = None if y is source else (source, gain, offset)
    return y


def _chosen(example: Array, condition: Array, *options: Array) -> Array:
    first, second = (cast(option, example.dtype) for option in options)
    if not isinstance(condition, Traced) and np.all(condition) and first.shape == example.shape:
        return first
    return Traced(example, "Where", condition, first, second)


def _moved(x: Traced, move: Callable[[Ints], Ints]) -> Array:
    """What `move`, which only rearranges entries, makes of `x`."""
    source = x if x.places is None else x.inputs[0]
    every = np.arange(source.example.size).reshape(source.shape)
    places = np.asarray(move(every if x.places is None else x.places))
    if np.array_equal(places, every):
        return source
    moved = Traced(source.example.ravel()[places], "Gather", source)
    moved.places = places
    return moved if places.size else moved.example


def _examples(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return type(x)(map(_examples, x))
    return x.example if isinstance(x, Traced) else x


def _are_traced(x: Any) -> bool:
    return any(map(_are_traced, x)) if isinstance(x, list | tuple) else isinstance(x, Traced)
