"""Child processes that end with their parent, even after kill -9: they watch a pipe that only the parent holds."""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

Child = subprocess.Popen[bytes]
NICENESS = 5
LONGEST_PAUSE = 30.0


class Restarts:
    """A child that keeps failing is started ever more rarely."""

    def __init__(self) -> None:
        self._started = self._pause = 0.0

    def note_start(self) -> None:
        self._started = time.monotonic()

    def next_pause(self) -> float:
        """Call it when the child has ended."""
        is_sudden = time.monotonic() < self._started + 2 * LONGEST_PAUSE
        self._pause = min(2 * self._pause + 0.1, LONGEST_PAUSE) if is_sudden else 0
        return self._pause


def start_child(module: str, arguments: object, files: Sequence[int] = (), output: int | None = None) -> Child:
    """Runs a module, which gets the arguments from `join_parent`. Ctrl-C reaches only the parent."""
    command = [sys.executable, "-P", "-m", module]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    child = subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=output, env=environment, pass_fds=files, process_group=0
    )
    assert child.stdin
    with suppress(BrokenPipeError):  # its exit status tells
        child.stdin.write(pickle.dumps(arguments))
    return child


def end_child(child: Child) -> None:
    """Kills it unless it has ended."""
    with child:
        child.kill()


def lower_priority() -> None:
    """For a process whose work can wait for queries and writes. On Linux it reaches only threads that start later."""
    if os.name == "posix":
        os.nice(NICENESS)


def join_parent() -> Any:
    """Returns the arguments that the parent gave, and ends this process when the parent ends."""
    arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, name="parent", daemon=True).start()
    return arguments


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
