"""The only module that compiles JAX: for one CPU core, cached on disk, whatever JAX's settings."""

import functools
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import jax
import numpy as np
from jax._src.config import config_states  # not every setting has a public context
from jax._src.core import trace_state_clean
from jax.experimental import serialize_executable
from llvmlite import binding

from rekwire.core import disk_cache
from rekwire.core.errors import RekwireError
from rekwire.core.jit import _fingerprint

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_fast_math": False,  # XLA_FLAGS could turn it on, and hide NaN from checks
}
_TO_RUN = {
    "jax_enable_x64": False,
    "jax_disable_jit": False,
    "jax_debug_nans": False,
    "jax_debug_infs": False,
    "jax_debug_key_reuse": False,
    "jax_default_device": None,
    "jax_transfer_guard_host_to_device": None,
}
_TO_TRACE = _TO_RUN | {
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_random_seed_offset": 0,
    "jax_legacy_prng_key": "allow",
    "jax_enable_custom_prng": False,
    "jax_high_dynamic_range_gumbel": False,
    "jax_numpy_rank_promotion": "allow",
    "jax_numpy_dtype_promotion": "standard",
    "jax_default_matmul_precision": None,
    "jax_no_tracing": False,
}


@overload
def compiled(function: F, /) -> F: ...
@overload
def compiled(*, static_argnames: str | Sequence[str] = ()) -> Callable[[F], F]: ...
def compiled(function: Any = None, /, *, static_argnames: str | Sequence[str] = ()) -> Any:
    """Compile a pure function of pytrees of arrays, on first use for each set of shapes.

    Numbers are cut to 32 bits. A call returns once the work is done, so its NumPy arguments may
    then be changed. Called while JAX traces, it is the plain function.
    """
    if function is None:
        return functools.partial(compiled, static_argnames=static_argnames)
    names = list(inspect.signature(function).parameters)
    fixed = [static_argnames] if isinstance(static_argnames, str) else static_argnames
    programs: dict[Any, tuple[Any, Any]] = {}

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if not trace_state_clean():
            return function(*args, **named)
        arguments = dict(zip(names[: len(args)], args, strict=True), **named)
        static = tuple([(name, arguments.pop(name)) for name in fixed if name in arguments])
        leaves, tree = jax.tree_util.tree_flatten(arguments)
        leaves = [np.asarray(x) if type(x) in (bool, int, float) else x for x in leaves]
        key = static, tree, tuple([(x.shape, x.dtype) for x in leaves])
        if (found := programs.get(key)) is None:
            with _settings(_TO_TRACE):
                found = programs[key] = _program(function, *key)
        with _settings(_TO_RUN):
            results = found[0](*leaves)
        if results:
            results[0].block_until_ready()  # JAX reads NumPy's memory in place, on another thread
        return found[1].unflatten(results)

    return call


@contextmanager
def _settings(wanted: dict[str, Any]) -> Iterator[None]:
    """These settings, in this thread alone."""
    with ExitStack() as stack:
        for name, value in wanted.items():
            if (state := config_states[name]).value != value:
                stack.enter_context(state(value))
        yield


def _program(function: Any, static: Any, tree: Any, shapes: Any) -> tuple[Any, Any]:
    """An executable from leaves to leaves, and the tree of its results."""
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise RekwireError(f"JAX offers no CPU; add cpu to JAX_PLATFORMS. {error}") from error
    shapes = [(s, jax.dtypes.canonicalize_dtype(t, allow_extended_dtype=True)) for s, t in shapes]
    key = _disk_key(function, repr((static, tree, shapes)))
    if key and (entry := disk_cache.read(key)):
        with suppress(Exception):  # an entry that does not load is compiled again
            serialized, results = pickle.loads(entry)
            load: Any = serialize_executable.deserialize_and_load
            return load(*serialized, backend=cpu.client, execution_devices=[cpu]), results
    _announce()
    trees = []

    def flat(*leaves: Any) -> list[Any]:
        results, structure = jax.tree.flatten(function(**tree.unflatten(leaves), **dict(static)))
        trees.append(structure)
        return results

    flat.__name__ = function.__name__
    place = jax.sharding.SingleDeviceSharding(cpu)
    examples = [cast(Any, jax.ShapeDtypeStruct)(*shape, sharding=place) for shape in shapes]
    program = jax.jit(flat, out_shardings=place).lower(*examples).compile(_OPTIONS)
    # A program that came from JAX's own cache loses its code when it is serialised again.
    if key and not config_states["jax_compilation_cache_dir"].value:
        with suppress(Exception):  # some cannot be pickled, such as a local class among results
            disk_cache.write(key, pickle.dumps((serialize_executable.serialize(program), trees[0])))
    return program, trees[0]


def _disk_key(function: Any, arguments: str) -> str | None:
    """All that the executable depends on; None if some of that has no lasting name."""
    file = Path(function.__code__.co_filename)
    if function.__closure__ or " at 0x" in arguments or not file.is_file():
        return None
    source = hashlib.sha256(file.read_bytes()).hexdigest(), _fingerprint(function.__module__)
    place = function.__qualname__, function.__code__.co_firstlineno
    return repr((source, place, arguments, _platform(), os.environ.get("XLA_FLAGS")))


@functools.cache
def _platform() -> tuple[Any, ...]:
    versions = [metadata.version(name) for name in ("jax", "jaxlib", "numpy")]
    cpu = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    return _fingerprint(__name__), sys.version, sys.platform, versions, cpu


@functools.cache
def _announce() -> None:
    folder = disk_cache.folder()
    kept = (
        f"cached in {folder}" if folder else "not cached: set REKWIRE_CACHE_DIR to your own folder"
    )
    if sys.stderr is not None:  # a progress bar takes it over, and shows the line above itself
        print(
            f"rekwire: compiling for this problem's sizes. The result is {kept}.", file=sys.stderr
        )
