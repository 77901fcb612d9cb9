"""The Prometheus metrics of conversions and value: for the whole site, and for each variant of each experiment."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from freshrec.core.objectives import CLICK
from freshrec.online_models.shared import SharedModels

Totals = Mapping[str, tuple[float, float]]  # the conversions and the value of each feedback type
_RATES = {
    "conversion_rate": "The share of a variant's users who have purchased, with its 95% interval",
    "value_per_user": "A variant's value for one user, with its 95% interval; the largest totals are capped",
}


def conversion_totals(models: SharedModels) -> Totals:
    names, rows = models.kinds.name, models.conversions.arrays.types[["kind", "conversions", "value"]].tolist()
    return {names[kind]: (conversions, value) for kind, conversions, value in rows if kind in names}


def revenue_metrics(totals: Totals, variants: list[dict[str, Any]]) -> Iterator[Metric]:
    conversions = CounterMetricFamily("freshrec_conversions", "Conversions of each feedback type", labels=["type"])
    values = GaugeMetricFamily("freshrec_value", "The value learned from, less refunds", labels=["type"])
    for kind, (count, value) in sorted(totals.items()):
        if kind != CLICK:
            conversions.add_metric([kind], count)
        values.add_metric([kind], value)
    yield from (conversions, values)
    for rate, meaning in _RATES.items():
        family = GaugeMetricFamily(f"freshrec_variant_{rate}", meaning, labels=["experiment", "variant", "estimate"])
        for row in variants:
            for estimate, figure in row[rate].items():
                if figure is not None:
                    family.add_metric([row["experiment"] or "", row["variant"], estimate], figure)
        yield family
