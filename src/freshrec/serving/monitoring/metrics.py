"""Prometheus metrics: what this server measures itself, and the counters of the shared models."""

import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, product
from typing import Any, get_args

import msgspec
import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from freshrec.core.queries import Kind, Query
from freshrec.recall.plugin_calls import plugin_failures
from freshrec.serving.lists.context import Page
from freshrec.serving.monitoring.revenue import revenue_metrics
from freshrec.serving.monitoring.status import Status, StatusReader
from freshrec.streams.runtime.process_usage import private_bytes
from freshrec.streams.runtime.trainer_process import TrainerProcess

STAGES = ("recall", "score", "rules")  # in the order of `Page.seconds`
RECENT_LISTS = 1000
_TIMED = (*STAGES, "http")
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_QUALITY = {
    "log_loss": "Log loss of the latest predictions, each made before its label was learned",
    "auc": "Area under the ROC curve of the same predictions",
    "drifts": "How often ADWIN has seen the loss shift",
}


class Figures(msgspec.Struct):
    """What one process has measured."""

    counts: Counter[tuple[Any, ...]] = msgspec.field(default_factory=Counter)  # these only rise, and add up
    recent: list[tuple[float, ...]] = []  # the seconds in each stage, of its latest lists
    memory: int = 0  # the resident bytes that it shares with no other process


class ServerMetrics(Collector):
    """The metrics of the queries that this server answers, over HTTP and on Kafka.

    `others` gives the figures of its other processes, which may take a second: keep the reports off the event loop.
    """

    def __init__(self, plugins: Iterable[str] = ()) -> None:
        self.others: Callable[[], list[Figures]] = list
        self.trainer: TrainerProcess | None = None
        self._plugins = dict.fromkeys(plugins, 0)
        # For each kind and stage, the count in each bucket and then the sum. A list is the cheapest to add to.
        self._seconds = {kind: [[0.0] * (len(_BUCKETS) + 2) for _ in _TIMED] for kind in (*get_args(Kind), "events")}
        self._recent: deque[tuple[float, ...]] = deque(maxlen=RECENT_LISTS)
        self._recalled: Counter[str] = Counter()
        self._refusals: Counter[int] = Counter()

    def observe(self, query: Query, page: Page) -> None:
        for histogram, seconds in zip(self._seconds[query.kind], page.seconds, strict=False):
            _add(histogram, seconds)
        self._recent.append(page.seconds)
        if query.kind == "recommend":
            self._recalled.update([channel for entry in page.entries for channel in entry.channels])

    def observe_request(self, kind: str, seconds: float) -> None:
        _add(self._seconds[kind][-1], seconds)

    def observe_refusal(self, status: int) -> None:
        self._refusals[status] += 1

    def own_figures(self) -> Figures:
        counts: Counter[tuple[Any, ...]] = Counter({("cpu",): time.process_time()})
        for kind, histograms in self._seconds.items():
            for stage, histogram in zip(_TIMED, histograms, strict=True):
                counts.update({("seconds", kind, stage, place): n for place, n in enumerate(histogram) if n})
            counts["lists", kind] = int(sum(histograms[0][:-1]))
        for family, own in (("channels", self._recalled), ("refusals", self._refusals), ("plugins", plugin_failures())):
            counts.update({(family, str(label)): count for label, count in dict(own).items()})
        return Figures(counts, list(self._recent.copy()), private_bytes())

    def summary(self) -> dict[str, Any]:
        """Returns the figures for the dashboard. Times are those of each process's latest lists."""
        others = self.others()
        total, seconds = _total([self.own_figures(), *others]), {}
        if len(recent := np.array(total.recent)):
            median, slow = np.percentile(recent.sum(axis=1), [50, 99]).tolist()
            seconds = {"median": median, "p99": slow} | dict(zip(STAGES, np.median(recent, 0).tolist(), strict=True))
        counts = {family: _family(total, family) for family in ("lists", "channels")}
        processes = {"processes": _serving(others), "follower_memory_bytes": self._of_children(others).memory}
        return counts | processes | {"seconds": seconds, "plugin_failures": _family(total, "plugins")}

    def collect(self) -> Iterator[Metric]:
        others = self.others()
        total, followers = _total([self.own_figures(), *others]), self._of_children(others)
        yield _counter("http_refusals", "Requests answered with an error", "status", _family(total, "refusals"))
        yield _stage_seconds(total)
        offered = _family(total, "channels")
        yield _counter("offered_entries", "Recommended entries that each channel offered", "channel", offered)
        failures = self._plugins | _family(total, "plugins")
        yield _counter("plugin_failures", "Calls in which a plug-in failed and was skipped", "plugin", failures)
        yield GaugeMetricFamily("freshrec_processes", "This server's processes that are serving", _serving(others))
        yield CounterMetricFamily("freshrec_follower_exits", "Followers that have ended", followers.counts["ended",])
        yield CounterMetricFamily("freshrec_follower_cpu_seconds", "CPU time of followers", followers.counts["cpu",])
        yield GaugeMetricFamily("freshrec_follower_memory_bytes", "Memory that followers add", followers.memory)

    def _of_children(self, others: list[Figures]) -> Figures:
        if not self.trainer:
            return _total(others)
        seconds, memory = self.trainer.usage()
        return _total([*others, Figures(Counter({("cpu",): seconds, ("ended",): self.trainer.exits}), memory=memory)])


def _add(histogram: list[float], seconds: float) -> None:
    histogram[bisect_left(_BUCKETS, seconds)] += 1
    histogram[-1] += seconds


def _serving(others: list[Figures]) -> int:
    """The counts of the followers that have ended stand for the main process."""
    return max(len(others), 1)


def _total(figures: list[Figures]) -> Figures:
    counts, recent = sum((each.counts for each in figures), Counter()), [one for each in figures for one in each.recent]
    return Figures(counts, recent, sum(each.memory for each in figures))


def _family(figures: Figures, name: str) -> dict[str, int]:
    return {key[1]: count for key, count in figures.counts.items() if key[0] == name}


def _stage_seconds(figures: Figures) -> Metric:
    family = HistogramMetricFamily("freshrec_stage_seconds", "Time in each stage", labels=["kind", "stage"])
    bounds = [*map(str, _BUCKETS), "+Inf"]
    for kind, stage in [*product(get_args(Kind), _TIMED), ("events", "http")]:
        *counts, seconds = (figures.counts["seconds", kind, stage, place] for place in range(len(bounds) + 1))
        family.add_metric([kind, stage], list(zip(bounds, accumulate(counts), strict=True)), seconds)
    return family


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
