"""The status of the enabled plug-ins, for the metrics and the dashboard."""

from collections.abc import Iterable, Iterator
from typing import TypedDict

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from freshrec.core.plugins import load_plugins
from freshrec.core.settings import Settings
from freshrec.recall.plugin_calls import plugin_failures


class PluginStatus(TypedDict):
    name: str
    kind: str  # "channel", "rule" or "channel and rule"
    failures: int  # failed calls in this process


def plugin_statuses(settings: Settings) -> list[PluginStatus]:
    plugins, failures = load_plugins(settings), plugin_failures()
    kinds = {channel.name: ["channel"] for channel in plugins.channels}
    for rule in plugins.rules:
        kinds.setdefault(rule.name, []).append("rule")
    return [PluginStatus(name=name, kind=" and ".join(kinds[name]), failures=failures.get(name, 0)) for name in kinds]


class PluginMetrics(Collector):
    """A counter of each plug-in's failures. Those of `names` are there from zero, and others from their first."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._zeros = dict.fromkeys(names, 0)

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily("freshrec_plugin_failures", "Failed calls of a plug-in", labels=["plugin"])
        for name, count in (self._zeros | plugin_failures()).items():
            family.add_metric([name], count)
        yield family
