"""The series of /v1/history, made from the buckets of `online_models.activity`."""

from bisect import bisect_left
from itertools import accumulate

import msgspec

from freshrec.core.errors import InputError, unknown
from freshrec.online_models.activity import LAG, SPANS, Bucket
from freshrec.serving.monitoring.recorder import BINS_PER_DOUBLING, LATENCY
from freshrec.streams.runtime.protocol import Runtime

_PERCENTILES = {"latency_p50_seconds": 0.5, "latency_p99_seconds": 0.99}


class Series(msgspec.Struct):
    """One figure over time. `scenario` and `channel` are null in a total. A value is null where it is not known."""

    name: str
    scenario: str | None
    channel: str | None
    values: list[float | None]


class History(msgspec.Struct):
    """`times` are the starts of the steps, in seconds since 1970. The last step is not over yet."""

    span: str
    step_seconds: int
    times: list[int]
    series: list[Series]


def read_history(runtime: Runtime, span: str) -> History:
    if span not in SPANS:
        raise InputError(f"span: {unknown('span', span, SPANS)}")
    with runtime.lock:
        by_start = runtime.scorer.models.activity.latest(SPANS[span], runtime.now())
    buckets = list(by_start.values())
    totals = {name: _counts(buckets, name) for name in ("events", "rejected", "queries")}
    totals[LAG] = [bucket.get((LAG, "", "")) for bucket in buckets]
    totals |= {name: [_latency(bucket, share) for bucket in buckets] for name, share in _PERCENTILES.items()}
    series = [Series(name, None, None, values) for name, values in totals.items()]
    for scenario, channel in sorted({("", "")} | {key[1:] for bucket in buckets for key in bucket}):
        series += _outcomes(buckets, scenario, channel)
    return History(span, SPANS[span].step, list(by_start), series)


def _counts(buckets: list[Bucket], name: str, scenario: str = "", channel: str = "") -> list[float | None]:
    return [round(bucket.get((name, scenario, channel), 0), 6) for bucket in buckets]


def _outcomes(buckets: list[Bucket], scenario: str, channel: str) -> list[Series]:
    shown, clicks = (_counts(buckets, name, scenario, channel) for name in ("impressions", "clicks"))
    rates = [min((some or 0) / of, 1) if of else None for some, of in zip(clicks, shown, strict=True)]
    figures = {"impressions": shown, "clicks": clicks, "click_rate": rates}
    figures |= {name: _counts(buckets, name, scenario, channel) for name in ("conversions", "value")}
    return [Series(name, scenario or None, channel or None, values) for name, values in figures.items()]


def _latency(bucket: Bucket, share: float) -> float | None:
    """A percentile of the histogram that all servers have added to."""
    bins = sorted((int(name[len(LATENCY) :]), n) for (name, _, _), n in bucket.items() if name.startswith(LATENCY))
    if not bins:
        return None
    below = list(accumulate(count for _, count in bins))
    return 2 ** (bins[bisect_left(below, share * below[-1])][0] / BINS_PER_DOUBLING)
