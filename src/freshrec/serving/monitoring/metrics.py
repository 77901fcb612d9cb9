"""Prometheus metrics: what this server measures itself, and the counters of the shared models."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, get_args

import numpy as np
import prometheus_client
from prometheus_client import Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from freshrec.core.queries import Kind, Query
from freshrec.recall.plugin_calls import plugin_failures
from freshrec.serving.lists.context import Page
from freshrec.serving.monitoring.revenue import revenue_metrics
from freshrec.serving.monitoring.status import Status, StatusReader

STAGES = ("recall", "score", "rules")  # in the order of `Page.seconds`
RECENT_LISTS = 1000
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_QUALITY = {
    "log_loss": "Log loss of the latest predictions, each made before its label was learned",
    "auc": "Area under the ROC curve of the same predictions",
    "drifts": "How often ADWIN has seen the loss shift",
}


class ServerMetrics(Collector):
    """The metrics of the queries that this process answers, over HTTP and on Kafka."""

    def __init__(self) -> None:
        self.refusals = prometheus_client.Counter(
            "freshrec_http_refusals", "Requests answered with an error", ["status"], registry=None
        )
        self._seconds = Histogram(
            "freshrec_stage_seconds", "Time in each stage", ["kind", "stage"], buckets=_BUCKETS, registry=None
        )
        self._stages = {kind: [self.stage(kind, stage) for stage in STAGES] for kind in get_args(Kind)}
        self._recent: deque[tuple[float, ...]] = deque(maxlen=RECENT_LISTS)
        self._lists: Counter[str] = Counter()
        self._recalled: Counter[str] = Counter()

    def stage(self, kind: str, stage: str) -> Histogram:
        return self._seconds.labels(kind, stage)

    def observe(self, query: Query, page: Page) -> None:
        for histogram, seconds in zip(self._stages[query.kind], page.seconds, strict=True):
            histogram.observe(seconds)
        self._recent.append(page.seconds)
        self._lists[query.kind] += 1
        if query.kind == "recommend":
            self._recalled.update([channel for entry in page.entries for channel in entry.channels])

    def summary(self) -> dict[str, Any]:
        """Returns the figures for the dashboard. Times are those of the latest lists."""
        seconds = {}
        if len(recent := np.array(self._recent.copy())):
            median, slow = np.percentile(recent.sum(axis=1), [50, 99]).tolist()
            seconds = {"median": median, "p99": slow} | dict(zip(STAGES, np.median(recent, 0).tolist(), strict=True))
        return {"lists": dict(self._lists), "channels": dict(self._recalled), "seconds": seconds}

    def collect(self) -> Iterator[Metric]:
        yield from self.refusals.collect()
        yield from self._seconds.collect()
        yield _counter("offered_entries", "Recommended entries that each channel offered", "channel", self._recalled)
        yield _counter(
            "plugin_failures", "Calls in which a plug-in failed and was skipped", "plugin", plugin_failures()
        )


class StatusMetrics(Collector):
    """The metrics of the shared models, which are the same on every server. There are none until the models load."""

    def __init__(self, status_reader: Callable[[], StatusReader | None]) -> None:
        self._status_reader = status_reader

    def collect(self) -> Iterator[Metric]:
        if status_reader := self._status_reader():
            status = status_reader.status()
            yield from _traffic(status)
            yield from _models(status)
            yield _mismatches(status)
            yield from revenue_metrics(status.conversions, status.variants)


def _traffic(status: Status) -> Iterator[Metric]:
    counters = status.counters
    yield _counter("events", "Events taken", "type", status.family("events"))
    yield _counter("rejected_events", "Events rejected, by the key at fault", "reason", status.family("rejected"))
    yield CounterMetricFamily("freshrec_duplicate_events", "Repeats that counted once", counters["duplicates",])
    yield _counter("joins", "Feedback that found its impression, or missed it", "outcome", status.family("join"))
    if status.join_rate is not None:
        yield GaugeMetricFamily("freshrec_join_rate", "The share of all those that found it", status.join_rate)
    for what, meaning in (("shown", "Items in impressions"), ("picked", "Shown items that drew feedback")):
        yield CounterMetricFamily(f"freshrec_{what}_items", meaning, counters[what,])
        by_channel = {name: counts[what] for name, counts in status.channels.items()}
        yield _counter(f"channel_{what}_items", f"{meaning}, by main channel, in a sample", "channel", by_channel)
    total = sum(counts["shown"] for counts in status.channels.values())
    shares = {name: counts["shown"] / total for name, counts in status.channels.items() if total}
    yield _gauge("channel_share", "Each channel's share of the items shown in that sample", "channel", shares)


def _models(status: Status) -> Iterator[Metric]:
    for name, meaning in _QUALITY.items():
        yield _gauge(name, meaning, "model", {model: report[name] for model, report in status.quality.items()})
    ages = {name: reported.get("age_seconds") for name, reported in status.attachments.items()}
    yield _gauge("model_age_seconds", "Time since the trainer published each model", "model", ages)
    yield _gauge("used", "How much there is", "of", {name: each.used for name, each in status.usage.items()})
    yield _gauge("budget", "How much there may be", "of", {name: each.budget for name, each in status.usage.items()})


def _mismatches(status: Status) -> Metric:
    found = {row["experiment"]: row["sample_ratio_mismatch"] for row in status.variants if row["experiment"]}
    return _gauge("sample_ratio_mismatch", "1 if users are not split as the config says", "experiment", found)


def _counter(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(CounterMetricFamily(f"freshrec_{name}", meaning, labels=[label]), values)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    return _filled(GaugeMetricFamily(f"freshrec_{name}", meaning, labels=[label]), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, float | None]) -> Metric:
    for label, value in sorted(values.items()):
        if value is not None:
            family.add_metric([label], value)
    return family
