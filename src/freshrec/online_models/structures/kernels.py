"""How kernels are compiled, and the few that every model uses."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from freshrec.online_models.structures.dispatch import fingerprint, with_quick_dispatch

Function = TypeVar("Function", bound=Callable[..., Any])
_FAST = {"nsz", "arcp", "contract", "afn", "reassoc"}  # all of fastmath that leaves infinities alone
_OPTIONS: dict[str, Any] = {
    "forceinline": True,
    "error_model": "numpy",
    "fastmath": _FAST,
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compiles without reference counting, which costs more than the work in small kernels. So none allocates.

    It keeps the GIL: a request runs dozens of kernels, and would queue behind a trainer's thread after each.
    """
    return _dispatched(function, **_OPTIONS)


def inner_kernel(function: Function) -> Function:
    """One that only other kernels call. It compiles faster: once for all constants, and with no entry from Python."""
    return register_jitable(**_OPTIONS)(function)


def bulk_kernel(function: Function) -> Function:
    """A kernel over a whole batch or table, during which other threads run."""
    return _dispatched(function, nogil=True, **_OPTIONS)


def _dispatched(function: Function, **options: Any) -> Any:
    compiled, kinds = _compiled(function, **options), function.__annotations__.values()
    takes_named_tuple = any(hasattr(kind, "_fields") for kind in kinds)
    return with_quick_dispatch(compiled, _fingerprint) if takes_named_tuple else compiled


def _compiled(function: Function, **options: Any) -> Function:
    """Numba caches beside the source or in the home folder, and raises if it can write to neither."""
    with suppress(RuntimeError):
        return numba.njit(cache=True, **options)(function)
    with suppress(OSError, RuntimeError):
        vars(numba.config)["CACHE_DIR"] = _temporary_cache()
        return numba.njit(cache=True, **options)(function)
    return numba.njit(**options)(function)


def _temporary_cache() -> str:
    """A cache holds code, so the folder must be one that no other user can have written to."""
    user = os.getuid() if os.name == "posix" else 0  # on Windows each user has a temporary folder of their own
    folder = Path(tempfile.gettempdir(), f"freshrec-numba-{user}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if os.name == "posix" and (found.st_uid != user or found.st_mode & 0o022 or folder.is_symlink()):
        raise PermissionError(folder)
    return str(folder)


_fingerprint = _compiled(fingerprint, **_OPTIONS)


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to bring `array[index]` into the cache. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view, word = context.make_array(array)(context, builder, arguments[0]), ir.IntType(32)
        place = context.cast(builder, arguments[1], index, numba.intp)
        offset = builder.mul(place, builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(hint, [address, word(0), word(3), word(1)])  # to read, in every cache, as data

    return numba.void(array, index), generate


prefetch: Any = intrinsic(_prefetch)


@kernel
def rough_log2(value: float) -> float:
    """Exact at powers of two, and a straight line between them: a float's own bits."""
    return float(np.float32(value).view(np.int32)) / 2**23 - 127


@kernel
def bit_length(number: int) -> int:
    """As `int.bit_length`, up to some millions."""
    return int(rough_log2(2.0 * number + 1))


@inner_kernel
def mix(first: Any, second: Any) -> Any:
    """A 64-bit hash of two integers (SplitMix64's finaliser). Features are hashed with it, so it must never change."""
    value = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def chance(first: Any, second: Any) -> float:
    """A number in [0, 1) that looks random and depends only on its arguments, so that a replay repeats."""
    return float(mix(first, second) >> np.uint64(11)) / 2.0**53


def resized(array: np.ndarray, length: int) -> np.ndarray:
    """A copy with zero rows added. The operating system backs them with memory only once they are written."""
    larger = np.zeros((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def counter(value: int = 0) -> np.ndarray:
    """An integer that a kernel can change."""
    return np.array([value], np.int64)
