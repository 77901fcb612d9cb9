"""`freshrec serve` as a child process, seen only from outside, so that it may be any version on PYTHONPATH."""

import http.client
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

HOST = "127.0.0.1"


def freshrec(*arguments):
    return [sys.executable, "-m", "freshrec", *map(str, arguments)]


def report(name, value, unit=""):
    print(f"{name:<58}{value:>14,.0f} {unit}" if value >= 100 else f"{name:<58}{value:>14.3g} {unit}", flush=True)


class Server:
    """It is ready once entered, and `start_seconds` says how long that took."""

    def __init__(self, folder, processes=None):
        with socket.create_server((HOST, 0)) as trial:
            self.port = trial.getsockname()[1]
        self._command = freshrec("serve", "--data", folder, "--port", self.port)
        self._command += ["--processes", str(processes)] if processes else []

    def __enter__(self):
        started, self.process = time.perf_counter(), subprocess.Popen(self._command)
        while not self._is_ready():
            assert self.process.poll() is None, "the server ended"
            time.sleep(0.1)
        self.start_seconds = time.perf_counter() - started
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def connect(self):
        return closing(http.client.HTTPConnection(HOST, self.port, timeout=600))

    def pids(self):
        return family(self.process.pid)

    def cpu_seconds(self):
        return cpu_seconds(self.process.pid)

    def wait_until_idle(self, seconds):
        """After an import, the trainer has work to make up. Returns whether it has ended."""
        deadline, quiet = time.monotonic() + seconds, 0
        while quiet < 10 and time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(2)
            quiet = quiet + 1 if self.cpu_seconds() - before < 0.1 else 0
        return quiet == 10

    def _is_ready(self):
        with suppress(OSError), self.connect() as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        return False


def family(pid):
    """A process, and then its children."""
    found = [pid]
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [int(path.name)] if int(_stat(path.name)[1]) == pid else []
    return found


def cpu_seconds(pid):
    """Of a process and its children."""
    ticks = 0
    for each in family(pid):
        with suppress(OSError):
            ticks += sum(map(int, _stat(each)[11:15]))
    return ticks / 100


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
