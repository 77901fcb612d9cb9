"""Says why an item is or is not in a list, from the trace that making the list left."""

from typing import Literal

import msgspec
import numpy as np

from freshrec.core.events import check_id
from freshrec.core.filters import Condition, field_conditions
from freshrec.core.keys import keys_of
from freshrec.core.times import format_time
from freshrec.online_models.catalogue.item_row import DATED, DELETED, DESCRIBED, HIDDEN, PUBLIC
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.eligibility import Eligibility, ExclusionMask
from freshrec.serving.lists.context import ListContext, Outcome, Trace
from freshrec.serving.rules.arrangement import Caps

Reason = Literal[
    "listed",
    "unknown",
    "deleted",
    "hidden",
    "expired",
    "embargoed",
    "undescribed",
    "filtered",
    "seen",
    "excluded",
    "capped",
    "not_recalled",
    "removed",
    "displaced",
    "outscored",
]
Cause = tuple[Reason, str]
_EXCLUSIONS: dict[str, Cause] = {
    "seen": ("seen", "The user has already given feedback on it. The `seen` option can let it back in."),
    "frequency_cap": ("capped", "The `frequency_cap` leaves it out: the user was shown it and did not respond."),
    "exclude": ("excluded", "It is in the `exclude` list of the query or its scenario."),
    "after": ("excluded", "It was on an earlier page, which `after` names."),
}


class Diagnosis(msgspec.Struct):
    """`position` counts from 0, and is null if the item is not listed. `reason` is the first cause that applies."""

    item: str
    listed: bool
    position: int | None
    reason: Reason
    message: str


def diagnose(item: str, trace: Trace) -> Diagnosis:
    """The models must not have changed since the list was made."""
    assert trace.outcome
    context, recalled, _, order = outcome = trace.outcome
    slot = int(context.scorer.models.catalogue.find([item])[0])
    found = np.flatnonzero(recalled.candidates.slots == slot).tolist()
    if not found:
        return Diagnosis(item, False, None, *(_ineligible(context, trace, item, slot) or _not_recalled(context)))
    if (index := found[0]) not in order:
        return Diagnosis(item, False, None, *_passed_over(outcome, trace, index))
    channels = context.scorer.recall.names_of(int(recalled.candidates.offers[index]))
    how = f"It is number {order.index(index) + 1} in the list, with a score of {outcome.scores[index]:.3g}"
    if "pinned" in channels:
        message = f"{how}, because it is pinned."
    elif index in trace.reserved:
        message = f"{how}, in a position that is reserved for new items."
    else:
        message = f"{how}. It was recalled by {', '.join(channels)}."
    return Diagnosis(item, True, order.index(index), "listed", message)


def _ineligible(context: ListContext, trace: Trace, item: str, slot: int) -> Cause | None:
    models, now, mask = context.scorer.models, context.request.now, ExclusionMask()
    if slot == NOBODY:
        if models.catalogue.is_withdrawn(keys_of([item]), now)[0]:
            return "unknown", "It was evicted from the catalogue, and is deleted, hidden, expired or unpublished."
        return "unknown", "The catalogue has no item with this id: no event has named it, or it was evicted."
    row = models.catalogue.items[slot]
    limits = Eligibility(models, context.scorer.settings.require_catalogue, mask, now, ()).arrays
    if row["flags"] & DELETED:
        return "deleted", "A `delete_item` event removed it. A later `item` event would bring it back."
    if row["flags"] & HIDDEN:
        return "hidden", "Its field `hidden` is true."
    if row["expires"] <= now:
        return "expired", f"It expired at {format_time(row['expires'])}."
    if row["flags"] & DATED and row["published"] > limits.published_by:
        return "embargoed", f"It is not published until {format_time(row['published'])}."
    if limits.required & DESCRIBED & ~row["flags"]:
        return "undescribed", "No `item` event describes it, and the setting `require_catalogue` is on."
    if limits.forbidden & PUBLIC & row["flags"] and not _is_pinned(context, item):
        return "undescribed", "No `item` event describes it, and only a feedback key or a user token has named it."
    for condition in context.query.filter:
        if not Eligibility(models, False, mask, now, [condition]).allows_given(np.array([slot]))[0]:
            return "filtered", _describe_miss(condition, models.fields.of(slot))
    return next((_EXCLUSIONS[option] for option, slots in trace.excluded.items() if slot in slots), None)


def _is_pinned(context: ListContext, item: str) -> bool:
    return any(check_id(pin.item) == item and pin.position < context.n for pin in context.plan.rules.pins)


def _describe_miss(condition: Condition, fields: dict[str, object]) -> str:
    names = dict.fromkeys(each.field for each in field_conditions([condition]))
    facts = [
        f"its `{name}` is {msgspec.json.encode(fields[name]).decode()[:200]}"
        if name in fields
        else f"it has no `{name}`"
        for name in names
    ]
    return f"It does not pass the filter on `{condition.field}`: {', and '.join(facts)}."


def _not_recalled(context: ListContext) -> Cause:
    channels = (
        f"the channels that were named ({', '.join(named)})" if (named := context.query.channels) else "the channels"
    )
    return "not_recalled", (
        f"It may be shown, but none of {channels} offered it as a candidate, so it was not scored. "
        "A boost acts only on candidates; a pin brings an item in."
    )


def _passed_over(outcome: Outcome, trace: Trace, index: int) -> Cause:
    context, recalled, scores, order = outcome
    if index in trace.removed:
        return "removed", "It was a candidate, and a plug-in rule removed it."
    rules, score, is_full = context.plan.rules, float(scores[index]), len(order) >= context.n
    lowest = min((float(scores[each]) for each in order if each not in trace.reserved), default=None)
    if is_full and lowest is None:
        return "displaced", "It was a candidate, but the list has no position left to fill by score."
    if lowest is None or score > lowest or not is_full:
        for field, limit in rules.at_most.items():
            caps = Caps(
                lambda each: recalled.cells_of(context, each), context.scorer.models.fields.tags, {field: limit}
            )
            if not all(map(caps.take, [*order, index])):
                return "capped", f"`at_most` allows {limit} for each value of `{field}`, and other items came first."
        if rules.diversity:
            return "displaced", "Its score is high enough, but `diversity` preferred items unlike those in the list."
        return "displaced", "Its score is high enough, but a plug-in rule put other items first."
    rank = int(np.count_nonzero(scores > score)) + 1
    gap = f"{1 - score / lowest:.1%} below" if lowest > score else "equal to"
    held = f" Pins and new items hold {len(trace.reserved)} of the positions." if trace.reserved else ""
    return "outscored", (
        f"Its score of {score:.3g} is {gap} the lowest that made the list, {lowest:.3g}. "
        f"It ranks {rank} among {len(scores)} candidates for {context.n} positions.{held}"
    )
