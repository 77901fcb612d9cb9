"""How much of a Linux machine this process may use, within its container's limits."""

import os
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers("cpu/cpu.cfs_period_us")
    return min(cores, max(round(quota[0] / quota[1]), 1)) if len(quota) == 2 else cores


def usable_memory() -> int:
    """In bytes."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")])


def _numbers(name: str) -> list[int]:
    """Those in a file of cgroup 2 or 1, which write no limit as "max" or -1."""
    with suppress(OSError):
        return [int(word) for word in (CGROUP / name).read_text().split() if word.isdecimal()]
    return []
