"""The main process's side of a server with several processes: it starts its followers, and replaces any that ends.

All processes listen on one port, and Linux spreads the connections among them. A follower answers queries itself,
and forwards every other request. So the main process takes all writes, and gives all metrics and reports.
"""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from subprocess import TimeoutExpired
from typing import NamedTuple, Self

from msgspec.structs import replace

from freshrec.core.errors import FreshrecError
from freshrec.core.settings import Settings
from freshrec.online_models.changes import Counted
from freshrec.serving.http.forwarding import serve_forwarded
from freshrec.serving.http.server import DRAIN_SECONDS, Server
from freshrec.serving.monitoring.metrics import Figures
from freshrec.streams.runtime.child_process import Restarts, end_child, start_child
from freshrec.streams.runtime.protocol import Leader

START_SECONDS = 60.0  # how long a server's start waits for its followers
ANSWER_SECONDS = 1.0  # how long a report waits for a follower's figures, before it takes the last ones
SILENT_SECONDS = 30.0  # a follower that gives no figures for so long is killed, since connections still reach it
POLL_SECONDS = 1.0

log = logging.getLogger(__name__)


class Arguments(NamedTuple):
    """What a follower is started with. The last four are files that it inherits."""

    settings: Settings
    place: int  # from 1 up; the main process has 0
    control: int  # a socket: the word to load, the word that it listens, and then each request for a `Report`
    requests: int  # a socket for `forwarding`
    budgets: int  # memory for `Service.share_budgets`
    changes: int  # memory for `Leader.lead`


class Report(NamedTuple):
    figures: Figures
    recorded: list[Counted]  # for the writer to add to the history


class _Follower:
    def __init__(self, module: str, server: Server, place: int, memory: tuple[int, int]) -> None:
        (control, their_control), (requests, their_requests) = socket.socketpair(), socket.socketpair()
        settings = server.service.settings
        settings = replace(settings, server=replace(settings.server, host=server.host, port=server.port))
        with their_control, their_requests:
            files = their_control.fileno(), their_requests.fileno(), *memory
            self.child = start_child(module, Arguments(settings, place, *files), files)
        server.run(serve_forwarded(server.app, requests))
        self.figures, self.answered_at = Figures(), time.monotonic()
        self._control, self._asking, self._is_asked = Connection(control.detach()), threading.Lock(), False

    def load(self) -> bool:
        """Returns whether it came to listen."""
        with suppress(OSError, EOFError):
            self._control.send(None)
            self._control.recv()
            self.answered_at = time.monotonic()
            return True
        return False

    def ask(self, flush: bool) -> list[Counted]:
        """Renews `figures`, unless it is slow to answer."""
        with self._asking, suppress(OSError, EOFError):
            was_asked, self._is_asked = self._is_asked, True
            if not was_asked:
                self._control.send(flush)
            if self._control.poll(0 if was_asked else ANSWER_SECONDS):
                self.figures, recorded = self._control.recv()
                self._is_asked, self.answered_at = False, time.monotonic()
                return recorded
        return []

    def has_ended(self, seconds: float) -> bool:
        with suppress(TimeoutExpired):
            self.child.wait(seconds)
        return self.child.returncode is not None

    def close(self) -> None:
        end_child(self.child)
        with self._asking:
            self._control.close()


class Followers:
    """Make it before the server is entered. The processes import on entering, and load at `start`."""

    def __init__(self, server: Server, count: int, module: str) -> None:
        """`module` is what each of `count` processes runs."""
        self._server, self._module, places = server, module, range(1, count + 1)
        self._memory = os.memfd_create("freshrec budgets"), os.memfd_create("freshrec changes")
        server.service.share_budgets(self._memory[0], 0, count + 1)
        self._leader: Leader | None = None
        self._may_load, self._stop = threading.Event(), threading.Event()
        self._tried = [threading.Event() for _ in places]
        self._started: dict[int, _Follower] = {}  # by place
        self._listening: dict[int, _Follower] = {}
        self._ended, self._counting = Figures(), threading.Lock()
        self._threads = [
            threading.Thread(target=self._keep, args=[place], name="followers", daemon=True) for place in places
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def follow(self, leader: Leader) -> None:
        leader.lead(self._memory[1])
        self._leader = leader

    def start(self, stop: threading.Event) -> None:
        """Waits until they listen, since a client that connected earlier would stay with the main process."""
        deadline = time.monotonic() + START_SECONDS
        self._server.service.metrics.others, self._server.service.flush_others = self.figures, self._flush
        self._may_load.set()
        for tried in self._tried:
            while not (tried.wait(0.05) or stop.is_set() or time.monotonic() > deadline):
                pass

    def figures(self) -> list[Figures]:
        """Those of each follower, and the counts of all that have ended, so that no counter falls."""
        for follower in self._listening.copy().values():
            self._ask(follower)
        with self._counting:
            return [self._ended, *(follower.figures for follower in self._listening.values())]

    def stop(self) -> None:
        """Lets them finish their requests, for which the server must still run."""
        self._stop.set()
        self._may_load.set()
        self._flush()
        for place, follower in self._started.copy().items():
            follower.child.terminate() if place in self._listening else follower.child.kill()
        for thread in self._threads:
            thread.join()

    def _flush(self) -> None:
        for follower in self._listening.copy().values():
            self._ask(follower, flush=True)

    def _ask(self, follower: _Follower, flush: bool = False) -> None:
        for change in follower.ask(flush):
            with suppress(FreshrecError):
                if self._leader:
                    self._leader.record(change)

    def _keep(self, place: int) -> None:
        restarts, pause = Restarts(), 0.0
        while not self._stop.wait(pause):
            restarts.note_start()
            try:
                cause = f"status {self._run(place)}"
            except OSError as error:
                cause = str(error)
            self._tried[place - 1].set()
            if not self._stop.wait(0.1):  # a service manager may signal all processes at once
                log.warning("a follower ended, and is being replaced", extra={"cause": cause})
            pause = restarts.next_pause()

    def _run(self, place: int) -> int:
        follower = self._started[place] = _Follower(self._module, self._server, place, self._memory)
        try:
            self._may_load.wait()
            if not self._stop.is_set() and follower.load():
                with self._counting:
                    self._listening[place] = follower
                self._tried[place - 1].set()
                while not (follower.has_ended(POLL_SECONDS) or self._stop.is_set()):
                    self._ask(follower)
                    if time.monotonic() > follower.answered_at + SILENT_SECONDS:
                        follower.child.kill()
                follower.has_ended(DRAIN_SECONDS + 1)
            elif not self._stop.is_set():
                follower.has_ended(POLL_SECONDS)
        finally:
            follower.close()
            self._server.service.release_budgets(place)
            with self._counting:
                self._listening.pop(place, None)
                self._ended = Figures(self._ended.counts + follower.figures.counts)
                self._ended.counts["ended",] += 1
        return follower.child.returncode
