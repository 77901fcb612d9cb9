"""What a process uses. Only Linux tells, and only there does a server have further processes."""

import mmap
import os
from contextlib import suppress
from pathlib import Path


def private_bytes(process: int | str = "self") -> int:
    """The resident bytes that no file backs. Zero if they are not known."""
    with suppress(OSError):
        _, resident, shared, *_ = map(int, Path(f"/proc/{process}/statm").read_text().split())
        return (resident - shared) * mmap.PAGESIZE
    return 0


def cpu_seconds(process: int) -> float:
    """Zero if they are not known."""
    with suppress(OSError):
        user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return 0.0
