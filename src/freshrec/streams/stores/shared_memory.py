"""Numbers that the processes of one server share."""

import mmap
import os


def shared_words(file: int, count: int = 0) -> memoryview:
    """Maps the first 64-bit words of a file of memory, or all of it. An empty file gets so many zeros."""
    if not os.fstat(file).st_size:
        os.ftruncate(file, 8 * count)
    return memoryview(mmap.mmap(file, 8 * count)).cast("q")
