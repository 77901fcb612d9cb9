"""/healthz, /readyz and /metrics for a process that serves nothing else."""

import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from freshrec.core.errors import InputError
from freshrec.core.settings import Settings
from freshrec.serving.http.access import Access, Refusal
from freshrec.serving.monitoring.plugins import PluginMetrics
from freshrec.streams.runtime.protocol import Health

JSON = "application/json"


class HealthMetrics(Collector):
    """Gauges of a process's health, and of any further numbers, each named `freshrec_NAME`."""

    def __init__(self, health: Callable[[], Health], more: Callable[[], dict[str, float]] | None = None) -> None:
        self._health, self._more = health, more or dict

    def collect(self) -> Iterator[Metric]:
        health = self._health()
        gauges = {
            "ready": ("1 once the models are loaded and caught up", health.ready),
            "problem": ("1 while something that this process needs is down", health.problem is not None),
            "lag_records": ("Records in the log that the store does not reflect yet", health.lag),
            "delay_seconds": ("From the arrival of the latest batch until it showed here", health.delay),
        } | {name.removeprefix("freshrec_"): (name.replace("_", " "), value) for name, value in self._more().items()}
        for name, (meaning, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"freshrec_{name}", meaning, value)


def make_registry(*collectors: Collector) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    for collector in collectors:
        registry.register(collector)
    return registry


def serve_probes(
    settings: Settings, health: Callable[[], Health], metrics: Callable[[], dict[str, float]] | None = None
) -> ThreadingHTTPServer:
    """Listens at `server.host` and `server.port`, in a daemon thread. Where keys are set, /metrics needs one."""
    access, registry = Access(settings.server), make_registry(HealthMetrics(health, metrics), PluginMetrics())

    class Probe(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            try:
                status, media_type, body = self._answer(self.path.partition("?")[0])
            except Refusal as refusal:
                status, media_type, body = refusal.status, JSON, msgspec.json.encode({"error": str(refusal)})
            self.send_response(status)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def _answer(self, path: str) -> tuple[int, str, bytes]:
            if path == "/healthz":
                return 200, "text/plain", b""
            if path == "/readyz":
                state = health()
                return 200 if state.ready else 503, JSON, msgspec.json.encode(state)
            if path != "/metrics":
                raise Refusal(404, "this process serves only /healthz, /readyz and /metrics")
            access.check("metrics", {name.lower(): value for name, value in self.headers.items()})
            return 200, CONTENT_TYPE_LATEST, generate_latest(registry)

        def log_message(self, *_: object) -> None:
            """Probes come every few seconds, and would drown the log."""

    host, port = settings.server.host, settings.server.port
    try:
        server = ThreadingHTTPServer((host, port), Probe)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}; choose another --port") from None
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
    return server
