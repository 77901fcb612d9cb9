"""The checks of a site's integration. Each judges the latest traffic, so a warning clears once the site is fixed."""

from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

from freshrec.online_models.activity import SPANS
from freshrec.streams.runtime.protocol import Runtime

ENOUGH = 50  # a check goes back a minute at a time until it has so many events, but no further than an hour
LEAST_MINUTES = 2  # the current one may have just begun, with clicks whose impressions fell in the one before
Counts = dict[str, int]
Verdict = tuple[Literal["ok", "warning", "unknown"], str]


class Check(msgspec.Struct):
    """`finding` says what was seen. `advice` says what to do, and is empty if all is well."""

    name: str
    status: Literal["ok", "warning", "unknown"]
    finding: str
    advice: str


class Checks(msgspec.Struct):
    checks: list[Check]


def _request_ids(seen: Counts) -> Verdict:
    feedback, clicks, bare = seen["feedback"], seen["clicks"], seen["clicks_without_request"]
    if not feedback:
        return "unknown", "No feedback has arrived in the last hour."
    if not seen["with_request"]:
        return "warning", f"None of the latest {feedback:,} feedback events has a `request`."
    if bare > clicks / 2:
        return "warning", f"{bare:,} of the latest {clicks:,} clicks on recommended items have no `request`."
    return "ok", f"{seen['with_request']:,} of the latest {feedback:,} feedback events have a `request`."


def _impressions(seen: Counts) -> Verdict:
    shown, named, unmatched = seen["impressions"], seen["with_request"], seen["unmatched"] - seen["matched_later"]
    if not (shown or seen["feedback"] or seen["queries"]):
        return "unknown", "No impression, feedback or query has arrived in the last hour."
    if not shown:
        traffic = f"{seen['feedback']:,} feedback events and {seen['queries']:,} queries"
        return "warning", f"No impression came with the latest {traffic}."
    if unmatched > named / 5:
        return "warning", f"{unmatched:,} of the latest {named:,} feedback events with a `request` match no impression."
    return "ok", f"The latest impressions showed {shown:,} items, which drew {seen['clicks']:,} clicks."


def _catalogue(seen: Counts) -> Verdict:
    feedback, undescribed = seen["feedback"], seen["undescribed"]
    if not feedback:
        return "unknown", "No feedback has arrived in the last hour."
    finding = f"{undescribed:,} of the latest {feedback:,} feedback events are on items that no `item` event describes."
    return "warning" if undescribed > feedback / 10 else "ok", finding


def _clocks(seen: Counts) -> Verdict:
    if not (arrived := max(seen["arrived"], seen["ahead"])):
        return "unknown", "No event has arrived in the last hour."
    faults = {"ahead": "over a minute in the future", "behind": "between ten minutes and a day in the past"}
    if found := [
        f"{seen[name]:,} of the latest {arrived:,} events were dated {when} when they arrived."
        for name, when in faults.items()
        if seen[name] > arrived / 10
    ]:
        return "warning", " ".join(found)
    if imported := seen["imported"]:
        return "ok", f"{imported:,} of the latest {arrived:,} events were over a day old, which is normal in an import."
    return "ok", f"The times of the latest {arrived:,} events agree with the server's clock."


def _rejections(seen: Counts) -> Verdict:
    if not (total := seen["arrived"] + seen["rejected"]):
        return "unknown", "No event has arrived in the last hour."
    finding = f"{seen['rejected']:,} of the latest {total:,} events were rejected."
    return "warning" if seen["rejected"] > total / 100 else "ok", finding


class _Rule(NamedTuple):
    judge: Callable[[Counts], Verdict]
    sample: str  # the count that must reach `ENOUGH`
    advice: str


_RULES = {
    "request_ids": _Rule(
        _request_ids,
        "feedback",
        "Copy each list's `request` into its impression and into every click on it. Without it, a click is credited "
        "to the latest list that showed the item, which may be the wrong one.",
    ),
    "impressions": _Rule(
        _impressions,
        "feedback",
        "Send an `impression` event for each list that is shown, with its `items` and the same `user` and `request` as "
        "its clicks. The ranker, click rates and experiments all depend on impressions.",
    ),
    "catalogue": _Rule(
        _catalogue,
        "feedback",
        "Send an `item` event for each item, with exactly the id that feedback uses. An item with no fields cannot be "
        "filtered by them, found by search or recommended by its content.",
    ),
    "clocks": _Rule(
        _clocks,
        "arrived",
        "Check the sender's clock and time zone: a time with no zone is read as UTC. An event with no `time` gets its "
        "time of arrival. If you have just imported today's events, nothing is wrong.",
    ),
    "rejections": _Rule(
        _rejections,
        "arrived",
        "Read the reasons in the reply to each batch, or under `rejections` in /v1/status, and correct the sender.",
    ),
}


def run_checks(runtime: Runtime) -> Checks:
    with runtime.lock:
        minutes = runtime.scorer.models.activity.latest(SPANS["hour"], runtime.now())
    totals = [{key[0]: int(n) for key, n in bucket.items() if key[1:] == ("", "")} for bucket in minutes.values()]
    checks = []
    for name, rule in _RULES.items():
        seen: Counter[str] = Counter()
        for age, counts in enumerate(reversed(totals)):
            if age < LEAST_MINUTES or seen[rule.sample] < ENOUGH:
                seen.update(counts)
        status, finding = rule.judge(seen)
        checks.append(Check(name, status, finding, "" if status == "ok" else rule.advice))
    return Checks(checks)
