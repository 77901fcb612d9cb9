"""The status of a runtime: the figures behind both the metrics and the dashboard."""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from prometheus_client import ProcessCollector

from freshrec.core.assignment import Experiments
from freshrec.core.errors import FreshrecError
from freshrec.core.intake import Rejection
from freshrec.core.settings import Settings
from freshrec.recall.retriever import channel_names
from freshrec.serving.monitoring.experiments import variant_report
from freshrec.serving.monitoring.plugins import plugin_statuses
from freshrec.serving.monitoring.revenue import Totals, conversion_totals
from freshrec.streams.runtime.protocol import Runtime

STORE_INTERVAL = 10.0  # seconds between counts of the store's users, since counting a large store is slow
STORE_TIMEOUT = 1.0
SHOWN_REJECTIONS, SHOWN_OF_EACH_KIND = 20, 3
T = TypeVar("T")


class Usage(NamedTuple):
    """How much of a resource is used, and its limit if it has one."""

    used: float
    budget: float | None


class Status(NamedTuple):
    """A copy of the counters, model quality and resource usage at one moment."""

    counters: Counter[tuple[str, ...]]
    quality: dict[str, dict[str, float | None]]  # by model
    attachments: dict[str, dict[str, Any]]  # the status that each published model reports
    usage: dict[str, Usage]
    variants: list[dict[str, Any]]
    conversions: Totals

    def family(self, name: str) -> dict[str, int]:
        """Returns the counters whose key is (name, label), by label."""
        return {key[1]: count for key, count in self.counters.items() if len(key) == 2 and key[0] == name}

    @property
    def channels(self) -> dict[str, dict[str, int]]:
        names = sorted({key[1] for key in self.counters if key[0] == "channel"})
        return {name: {what: self.counters["channel", name, what] for what in ("shown", "picked")} for name in names}

    @property
    def join_rate(self) -> float | None:
        joins = self.family("join")
        return joins.get("joined", 0) / sum(joins.values()) if joins else None


class CachedRead(Generic[T]):
    """A value that is read from the store in a thread and cached, so that a store that hangs delays nothing else."""

    def __init__(self, read: Callable[[], T], every: float) -> None:
        self._read, self._every = read, every
        self._thread = ThreadPoolExecutor(1, "store-reading")
        self._latest: Future[T] | None = None
        self._due = 0.0

    def get(self) -> T | None:
        """Returns the value, or None while the store is down or slow."""
        if self._latest is None or (self._latest.done() and time.monotonic() >= self._due):
            self._latest, self._due = self._thread.submit(self._read), time.monotonic() + self._every
        with suppress(FreshrecError, TimeoutError):
            return self._latest.result(STORE_TIMEOUT)
        return None


class StatusReader:
    """Reads a runtime's status. Its methods may take a second, so keep them off the event loop."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._process = ProcessCollector(registry=None)
        self._stored = CachedRead(self._measure_store, STORE_INTERVAL)
        self._rejections = CachedRead(lambda: latest_rejections(runtime.store.rejections()), 0)
        self._configured = _configured(runtime.settings)

    def status(self) -> Status:
        settings = self._runtime.settings
        with self._runtime.lock:
            models = self._runtime.scorer.models
            counters, quality, attachments = models.counters.copy(), dict(models.quality), dict(models.attachments)
            usage = {
                "items": Usage(len(models.catalogue) - 1, settings.limits.items),  # slot 0 is reserved
                "visitors": Usage(len(models.recent_users.slots) - 1, settings.usercf.visitors),
            }
            conversions = conversion_totals(models)
            published = {name: attachment.status() for name, attachment in attachments.items()}
        reports = {name: report for name, model in quality.items() if (report := model.report())}
        usage |= self._stored.get() or {}
        return Status(
            counters,
            reports,
            published,
            usage,
            _variant_rows(counters, models.definitions.settings.experiments),
            conversions,
        )

    def overview(self) -> dict[str, Any]:
        """Returns the body of /v1/status."""
        now, status = time.time(), self.status()
        usage = dict(status.usage)
        for metric in self._process.collect():
            if metric.name == "process_resident_memory_bytes":
                usage["memory_bytes"] = Usage(metric.samples[0].value, None)
        return {
            "time": now,
            "health": self._runtime.health(),
            "events": status.family("events"),
            "duplicates": status.counters["duplicates",],
            "rejected": status.family("rejected"),
            "rejections": self._rejections.get() or [],
            "shown": status.counters["shown",],
            "picked": status.counters["picked",],
            "join_rate": status.join_rate,
            "channels": status.channels,
            "plugins": plugin_statuses(self._runtime.settings),
            "variants": status.variants,
            "quality": status.quality,
            "attachments": status.attachments,
            "usage": {name: each._asdict() for name, each in usage.items()},
            "configured": self._configured,
        }

    def _measure_store(self) -> dict[str, Usage]:
        store = self._runtime.store
        users = Usage(store.count("recent"), self._runtime.settings.limits.users)
        return {"stored_users": users, "store_bytes": Usage(*store.size())}


def latest_rejections(kept: list[Rejection]) -> list[Rejection]:
    """The latest of all, and the latest few of each kind, so that a flood of one kind hides no other."""
    seen: Counter[str] = Counter()
    shown = []
    for place, rejection in enumerate(kept):
        seen[rejection.kind] += 1
        if place < SHOWN_REJECTIONS or seen[rejection.kind] <= SHOWN_OF_EACH_KIND:
            shown.append(rejection)
    return shown


def _configured(settings: Settings) -> dict[str, list[str]]:
    """The names that the config gives, which the console's forms offer."""
    return {
        "channels": channel_names(settings),
        "feedback_types": [kind for kind, weight in settings.weights.items() if weight > 0],
        "scenarios": list(settings.scenarios),
        "experiments": list(settings.experiments),
    }


def variants_of(runtime: Runtime) -> list[dict]:
    with runtime.lock:
        counters = runtime.scorer.models.counters.copy()
    return _variant_rows(counters, runtime.scorer.models.definitions.settings.experiments)


def _variant_rows(counters: Counter[tuple[str, ...]], experiments: Experiments) -> list[dict[str, Any]]:
    """Returns the A/B report. Scenarios keep the config's order, even under an experiment that it does not name."""
    order = [scenario for weights in experiments.values() for scenario in weights]
    return variant_report(counters, order, experiments)
