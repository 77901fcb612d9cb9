"""Named arrays in one file, which is read by mapping it copy-on-write.

Reading costs only the pages that are touched, and processes share each page until they change it. A hole follows each
large array. It takes no disk, and lets the array grow where it lies: see `with_room`.

The file holds the length of its header, the header as a Python literal like that of NumPy's .npy, and the arrays.
"""

import ast
import math
import mmap
import os
from pathlib import Path

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from freshrec.core.errors import StateError
from freshrec.online_models.structures.kernels import resized

_ALIGNMENT = 64
_LENGTH_BYTES = 8
_SYNCED_BYTES = 4 << 20  # at once, since a sync of the event log may have to wait for all that is unsynced
_SMALL_BYTES = 1 << 16  # an array of this size costs nothing to copy, so it gets no hole


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Writes a new file, and syncs it."""
    layout, end = {}, 0
    for name, array in arrays.items():
        may_grow = array.nbytes > _SMALL_BYTES and array.itemsize > 1
        room = (2 * len(array) + 2, *array.shape[1:]) if may_grow else array.shape
        layout[name] = dtype_to_descr(array.dtype), array.shape, room, end
        end += _aligned(math.prod(room) * array.itemsize)
    header = repr((layout, end)).encode()
    start = _aligned(_LENGTH_BYTES + len(header))
    with path.open("xb") as file:
        file.write(len(header).to_bytes(_LENGTH_BYTES) + header)
        for name, array in arrays.items():
            file.seek(start + layout[name][-1])
            data = np.ascontiguousarray(array).view(np.uint8).ravel().data
            for first in range(0, len(data), _SYNCED_BYTES):
                if file.write(data[first : first + _SYNCED_BYTES]) > _SYNCED_BYTES // 4:
                    os.fsync(file.fileno())
        file.truncate(start + end)
        os.fsync(file.fileno())


def map_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays may be changed, which leaves the file as it is. They outlive its deletion."""
    with path.open("rb") as file:
        try:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            header_end = _LENGTH_BYTES + int.from_bytes(memory[:_LENGTH_BYTES])
            layout, end = ast.literal_eval(memory[_LENGTH_BYTES:header_end].decode())
        except (ValueError, SyntaxError, OverflowError):
            raise StateError(f"{path} is damaged; restore a backup") from None
    start = _aligned(header_end)
    if len(memory) != start + end:
        raise StateError(f"{path} has {len(memory)} bytes, and not {start + end}; restore a backup")
    arrays = {}
    for name, (described, shape, room, offset) in layout.items():
        whole = np.ndarray(room, descr_to_dtype(described), memory, start + offset)
        arrays[name] = whole[: shape[0]] if shape else whole
    return arrays


def preload(arrays: dict[str, np.ndarray]) -> None:
    """Reads a byte of each page of mapped arrays, so that no later read waits for the disk or for a page fault."""
    for array in arrays.values():
        array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].max(initial=0)


def with_room(array: np.ndarray, length: int) -> np.ndarray:
    """The array with zero rows added. The first call for one from `map_arrays` takes it over, if its hole has room."""
    whole = array.base
    is_free = isinstance(whole, np.ndarray) and isinstance(whole.base, mmap.mmap) and whole.flags.writeable
    if whole is not None and is_free and length <= len(whole):
        grown, whole.flags.writeable = whole[:length], False  # which marks it as taken
        return grown
    return resized(array, length)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
