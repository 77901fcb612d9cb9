"""The program of a follower, which `freshrec serve` starts for each process after the first."""

import logging
import os
import socket
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import get_args

from litestar.types import ASGIApp, Receive, Scope, Send

from freshrec.cli.running import collect_rarely, start_logging, stop_event, switch_often
from freshrec.core.queries import Kind
from freshrec.serving.answers import Answers
from freshrec.serving.http.followers import Arguments, Report
from freshrec.serving.http.forwarding import Forwarder
from freshrec.serving.http.server import Server
from freshrec.serving.http.service import Service
from freshrec.serving.warming import warm_up
from freshrec.streams.runtime.child_process import join_parent
from freshrec.streams.runtime.protocol import FollowerRuntime

OWN_PATHS = frozenset({*(f"/v1/{kind}" for kind in get_args(Kind)), "/v1/item", "/healthz"})


def follow(arguments: Arguments) -> None:
    settings, control = arguments.settings, Connection(arguments.control)
    start_logging(settings, logging.WARNING)
    if settings.redis.url:
        from freshrec.streams.runtime.scaled import ScaledFollower as Follower
    else:
        from freshrec.streams.runtime.embedded_follower import EmbeddedFollower as Follower  # type: ignore[assignment]
    collect_rarely()
    switch_often()
    control.recv()  # by now the main process has compiled the kernels
    warm_up(settings)
    runtime, forwarder = Follower(settings, arguments.changes), Forwarder(socket.socket(fileno=arguments.requests))
    server, stop = Server(settings, front=lambda app: _front(app, runtime, forwarder)), stop_event()
    server.service.share_budgets(arguments.budgets, arguments.place)
    server.service.open(Answers(runtime))
    with server:
        server.run(forwarder.run())
        threading.Thread(target=_report, args=(control, server.service, runtime), name="reports", daemon=True).start()
        stop.wait()


def _front(app: ASGIApp, runtime: FollowerRuntime, forwarder: Forwarder) -> ASGIApp:
    """The main process also answers any query that this one cannot catch up for at once."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if scope["path"] in OWN_PATHS and runtime.catch_up() else forwarder)(scope, receive, send)

    return route


def _report(control: Connection, service: Service, runtime: FollowerRuntime) -> None:
    with suppress(OSError, EOFError):
        control.send(None)
        while True:
            if control.recv():
                service.flush_history()
            control.send(Report(service.metrics.own_figures(), runtime.take_recorded()))


if __name__ == "__main__":
    with suppress(EOFError):  # the main process has ended
        follow(join_parent())
    os._exit(0)  # it has nothing to save
