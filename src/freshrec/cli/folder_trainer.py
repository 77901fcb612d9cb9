"""The program that trains for `freshrec serve --data`, so that no query or write shares an interpreter with torch."""

import logging
import os
from contextlib import suppress
from multiprocessing.connection import Connection

from msgspec.structs import replace

from freshrec.cli.running import collect_rarely, start_logging
from freshrec.serving.http.followers import Arguments, Report
from freshrec.serving.monitoring.metrics import ServerMetrics
from freshrec.streams.runtime.child_process import NICENESS, join_parent
from freshrec.streams.runtime.embedded_follower import EmbeddedFollower


def train(arguments: Arguments) -> None:
    settings, control, metrics = arguments.settings, Connection(arguments.control), ServerMetrics()
    os.nice(NICENESS)
    start_logging(settings, logging.WARNING)
    collect_rarely()
    control.recv()  # by now the main process has compiled the kernels
    with EmbeddedFollower(settings, arguments.changes, trains=True), suppress(OSError, EOFError):
        control.send(None)
        while True:
            control.recv()
            control.send(Report(replace(metrics.own_figures(), serves=False), []))


if __name__ == "__main__":
    with suppress(EOFError):  # the main process has ended
        train(join_parent())
    os._exit(0)  # each version is stored as soon as it is made
