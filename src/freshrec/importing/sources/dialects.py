"""The events and exports of Metarank and Gorse, as events of our own shape."""

from collections.abc import Callable
from typing import Any

from freshrec.core.errors import InputError, unknown
from freshrec.core.intake import Unreadable
from freshrec.importing.sources.cells import read_cell
from freshrec.importing.sources.columns import encode
from freshrec.importing.sources.rows import Chunk

Document = dict[str, Any]
_METARANK_KINDS = ("item", "user", "ranking", "interaction")
GORSE_COLUMNS = {
    "feedback_type": "FeedbackType",
    "user_id": "UserId",
    "item_id": "ItemId",
    "time_stamp": "Timestamp",
    "is_hidden": "IsHidden",
    "categories": "Categories",
    "labels": "Labels",
    "description": "Comment",
}


def from_metarank(document: Document) -> Document:
    kind = document.get("event")
    if kind not in _METARANK_KINDS:
        raise InputError(f"event: {unknown('Metarank event', kind, _METARANK_KINDS)}")
    fields = _metarank_fields(document)
    if kind in ("item", "user"):
        return {"type": kind, kind: document.get(kind), "time": document.get("timestamp"), "fields": fields}
    event = {
        "user": document.get("session") if document.get("user") is None else document["user"],
        "time": document.get("timestamp"),
        "id": document.get("id"),
        "query": fields.pop("query", None),
        "context": fields or None,
    }
    if kind == "ranking":
        items = [_metarank_item(each) for each in _objects(document, "items")]
        return {"type": "impression", "items": items, "request": document.get("id"), **event}
    return {"type": document.get("type"), "item": document.get("item"), "request": document.get("ranking"), **event}


def _metarank_fields(document: Document) -> Document:
    return {str(each.get("name")): each.get("value") for each in _objects(document, "fields")}


def _metarank_item(shown: Document) -> object:
    """An item of a ranking, with the fields that hold for this ranking alone."""
    fields = _metarank_fields(shown)
    return {"item": shown.get("id"), "fields": fields} if fields else shown.get("id")


def _objects(document: Document, key: str) -> list[Document]:
    values = document.get(key) or []
    if not isinstance(values, list) or not all(isinstance(each, dict) for each in values):
        raise InputError(f"{key}: must be a list of objects")
    return values


def from_gorse(document: Document) -> Document:
    """Takes the JSON of Gorse's API and exports, and a row of the CSV exports of its older versions."""
    if "user_id" in document or "item_id" in document:
        document = {GORSE_COLUMNS.get(name, name): value for name, value in document.items()}
        document |= {key: _gorse_list(document.get(key)) for key in ("Categories", "Labels")}
    user, item, time = document.get("UserId"), document.get("ItemId"), _gorse_time(document.get("Timestamp"))
    if "FeedbackType" in document:
        return {"type": document["FeedbackType"], "user": user, "item": item, "time": time}
    labels = document.get("Labels")
    fields = _flat(labels) if isinstance(labels, dict) else {"tags": labels}
    if "ItemId" in document and "UserId" not in document:
        fields |= {"category": document.get("Categories"), "description": document.get("Comment")}
        fields |= {"hidden": document.get("IsHidden"), "published": time}
        return {"type": "item", "item": item, "fields": _given(fields)}
    if "UserId" in document and "ItemId" not in document:
        return {"type": "user", "user": user, "fields": _given(fields)}
    raise InputError("event: is none of Gorse's feedback, items and users")


def _gorse_list(cell: object) -> object:
    """By its version, Gorse writes JSON or "a|b"."""
    value = read_cell(cell) if isinstance(cell, str) else cell
    return value.split("|") if isinstance(value, str) else value


def _gorse_time(value: object) -> object:
    """Go writes the year 1 for no time, and in CSV it adds the zone's name: "2020-01-01 09:00:00 +0800 CST"."""
    if not isinstance(value, str):
        return value
    if not value or value.startswith("0001-01-01"):
        return None
    parts = value.split(" ")
    return f"{parts[0]}T{parts[1]}{parts[2]}" if len(parts) == 4 else value


def _flat(labels: Document) -> Document:
    flat: Document = {}
    for name, value in labels.items():
        flat |= (
            {f"{name}.{key}": inner for key, inner in _flat(value).items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


def _given(fields: Document) -> Document:
    return {name: value for name, value in fields.items() if value not in (None, "")}


DIALECTS: dict[str | None, Callable[[Document], Document]] = {"metarank": from_metarank, "gorse": from_gorse}


def translate(chunk: Chunk, dialect: Callable[[Document], Document]) -> Chunk:
    events: list[object] = []
    for document in chunk.rows.objects():
        try:
            events.append(dialect(document))
        except (InputError, RecursionError) as error:
            reason = str(error) if isinstance(error, InputError) else "json: is nested too deeply"
            events.append(Unreadable(reason, encode([document])[0]))
    translated = Chunk.of_documents(events, chunk.lines)
    translated.unreadable |= chunk.unreadable
    return translated
