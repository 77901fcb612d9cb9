"""What the list ranker knows of one list. It is cheap to gather, and features are made only if the list is scored."""

import msgspec
import numpy as np

from freshrec.core.keys import key_of
from freshrec.online_models.catalogue.fields import NUMBER, TIME
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.structures.kernels import inner_kernel, kernel
from freshrec.ranking.scoring import Scored
from freshrec.recall.request import RequestContext

READ_HISTORY = 200
MAX_CELLS = 128  # of an item
MAX_NUMBERS = 8  # numeric fields
MAX_TAGS = 8  # fields of text that the list gives, and values of the context
UNTOUCHED = 255

ITEM = np.dtype(
    [
        ("key", "u8"),
        ("given", "i2"),  # its position in the given order
        ("ranker", "f4"),  # log-odds
        ("blend", "f4"),
        ("feedback", "f4"),  # from all users, as are the next two
        ("shown", "f4"),
        ("clicked", "f4"),
        ("times_shown", "u2"),  # to this user
        ("recency", "u1"),  # how many other items the user has touched since, or UNTOUCHED
        ("touches", "u2"),
        ("kind", "u2"),  # the type of the last touch
        ("kinds", "u2"),  # a hash of the set of the touches' types
        ("age", "f4"),  # seconds since the last touch
        ("dwell", "f4"),  # seconds from each touch to the user's next, in all
    ]
)


class ListInputs(msgspec.Struct, array_like=True, gc=False):
    """It is stored with the list's examples until a click comes."""

    items: bytes  # of ITEM
    numbers: dict[int, bytes]  # by field, a float for each item, or NaN
    tags: dict[int, bytes]  # by field, the hash of each item's first text, or NaN
    context: list[int]
    last_kind: int  # of the user's last touch, on any item
    last_age: float  # below zero if there was none
    ordered: bool


def gather_inputs(
    scored: Scored, logits: np.ndarray, fields: ListFields, given: np.ndarray | None, scenario: str | None
) -> ListInputs:
    """`logits` are the ranker's, with no effect of position. `given` is None for a list in no order."""
    request, items = scored.request, np.zeros(len(scored.keys), ITEM)
    items["key"], items["ranker"], items["blend"] = scored.keys, logits, scored.blended.logits
    _add_counts(items, scored.item_features, np.array(request.user_state.shown))
    if given is not None:
        items["given"] = given
    last_touch = _add_touches(items, request)
    labels = [f"{name}\0{value}" for name, value in sorted(request.context.items()) if isinstance(value, str | bool)]
    context = [key_of(label) for label in [f"\0{scenario}"] * bool(scenario) + labels[:MAX_TAGS]]
    return ListInputs(items.tobytes(), *_columns(fields), context, *last_touch, given is not None)


def _add_touches(items: np.ndarray, request: RequestContext) -> tuple[int, float]:
    """Fills in the user's feedback on each item that they never disliked. Returns the type and age of the last."""
    history = request.user_state.history[-READ_HISTORY:]
    if request.taken is not request.history:  # it holds a dislike
        is_dislike = request.history.weights[-READ_HISTORY:] < 0
        history = history[~np.isin(history["item"], history["item"][is_dislike])]
    _fill_touches(items, history[::-1].copy(), float(request.now))
    return (int(history[-1]["kind"]), max(request.now - float(history[-1]["time"]), 0)) if len(history) else (0, -1.0)


def _columns(fields: ListFields) -> tuple[dict[int, bytes], dict[int, bytes]]:
    """The numbers, with those that the list gives first, and the texts that it gives."""
    indexes, cells = fields.flat(MAX_CELLS)
    is_number = cells["tag"] == NUMBER
    is_text = ~is_number & (cells["tag"] != TIME)

    def columns(wanted: np.ndarray, codes: list[int]) -> dict[int, bytes]:
        found = {}
        for code in codes:
            column, own = np.full(len(fields.slots), np.nan), (wanted & (cells["field"] == code)).nonzero()[0][::-1]
            column[indexes[own]] = cells["value"][own]
            found[code] = column.tobytes()
        return found

    numbers = sorted(set(cells["field"][is_number].tolist()), key=lambda code: (code not in fields.codes, code))
    texts = sorted(fields.codes.intersection(cells["field"][is_text].tolist())) if fields.codes else []
    return columns(is_number, numbers[:MAX_NUMBERS]), columns(is_text, texts[:MAX_TAGS])


@kernel
def _add_counts(items: np.ndarray, counts: np.ndarray, shown_to_user: np.ndarray) -> None:
    for index in range(len(items)):
        item, own, times = items[index], counts[index], 0
        for key in shown_to_user:
            times += key == item["key"]
        item["feedback"], item["shown"], item["clicked"] = own["feedback"], own["shown"], own["picked"]
        item["times_shown"], item["recency"] = times, UNTOUCHED


@inner_kernel
def _is_latest(history: np.ndarray, place: int, of_its_kind: bool) -> bool:
    """Whether an entry of a history, which is newest first, is the latest on its item."""
    entry = history[place]
    for later in range(place):
        if history[later]["item"] == entry["item"] and (not of_its_kind or history[later]["kind"] == entry["kind"]):
            return False
    return True


@kernel
def _fill_touches(items: np.ndarray, history: np.ndarray, now: float) -> None:
    """`history` is newest first."""
    distinct, later_age = 0, 0.0
    for place in range(len(history)):
        entry, age = history[place], max(now - history[place]["time"], 0.0)
        for index in range(len(items)):
            item = items[index]
            if item["key"] == entry["item"]:
                if not item["touches"]:
                    item["recency"], item["kind"], item["age"] = distinct, entry["kind"], age
                item["touches"] += 1
                item["kinds"] += entry["kind"] if _is_latest(history, place, True) else 0
                item["dwell"] += max(age - later_age, 0.0) if place else 0.0
        distinct, later_age = distinct + _is_latest(history, place, False), age
