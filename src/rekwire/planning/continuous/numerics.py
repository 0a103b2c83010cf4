"""How the arithmetic of continuous control is compiled and threaded."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from rekwire.core.jit import kernel

Singles = NDArray[np.float32]

# Sums may be reordered, so that loops vectorise; infinities keep their meaning.
fast = kernel(checked=False, fastmath={"reassoc", "contract", "nsz", "arcp"})

_thread_pools = functools.cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[Any]:
    """Small matrices gain nothing from more threads, and their bits would depend on the count."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
