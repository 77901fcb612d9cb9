"""Servers for tests: in this process, or as the real command."""

import json
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from freshrec.core.config import make_settings
from freshrec.serving.answers import Answers
from freshrec.serving.http.server import Server
from freshrec.streams.runtime.embedded import EmbeddedRuntime
from tests.sites import scaled_runtime
from tests.support import click, item

KEYS = {f"{scope}_keys": [f"the-{scope}-key"] for scope in ("admin", "read", "feedback", "metrics")}
SITE = [
    item("tides", title="Tide tables", category="sea", price=4),
    item("moon", title="The moon", category="sky", price=12),
    item("a,b", title="Commas", category="sea", price=7),
    item("c++ &é/", title="Punctuation", category="code", price=1),
    *(click(user, name) for user in ("ann", "cy") for name in ("tides", "moon", "a,b")),
    click("bo", "tides"),
    click("di", "c++ &é/"),
]


def bearer(scope):
    return {"Authorization": f"Bearer the-{scope}-key"}


@contextmanager
def served(events=SITE, loaded=True, settings=None, cluster=None, **server_settings):
    """Gives `http`, `url`, `runtime`, `service` and `settle`, on a free port, in memory or on the `cluster`."""
    tree = {"server": {"port": 0, **server_settings}} | (settings or {})
    settings = make_settings(tree)
    with (
        scaled_runtime(settings, cluster, ".") if cluster else _embedded_runtime(settings) as (runtime, settle),
        Server(settings) as server,
        httpx.Client(base_url=server.url, timeout=300) as http,
    ):
        if loaded:
            server.service.open(Answers(runtime))
            settle()
            assert http.post("/v1/events", json=events, headers=bearer("admin")).json()["rejected"] == []
            settle()
        yield SimpleNamespace(http=http, url=server.url, runtime=runtime, service=server.service, settle=settle)


@contextmanager
def _embedded_runtime(settings):
    with EmbeddedRuntime(settings) as runtime:
        yield runtime, lambda: None


def freshrec(*arguments):
    return [sys.executable, "-m", "freshrec", *map(str, arguments)]


@contextmanager
def serve_command(*arguments, **options):
    """Gives the process and its URL once it is ready. A flag among the arguments overrides those here."""
    command = freshrec("serve", "--port", 0, "--processes", 1, *arguments)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            lines = []
            for line in process.stderr:
                lines.append(line)
                if '"message":"serving"' in line:
                    break
            else:
                raise AssertionError("".join(lines))
            yield process, json.loads(line)["url"]
        finally:
            process.kill()
