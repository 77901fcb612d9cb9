"""The OpenAPI document.

Litestar derives its document from typed handlers. Here `core` validates the requests and the query routes are bare
ASGI, which Litestar leaves out, so the schemas of requests are written out.
"""

from typing import Any, get_args

import msgspec

from freshrec.core import events, queries
from freshrec.core.audience import MAX_USERS, Audience
from freshrec.core.intake import Receipt
from freshrec.core.methods import QueryMethods
from freshrec.online_models.activity import SPANS
from freshrec.serving.http.limits import MAX_BODY_BYTES, MAX_EVENTS
from freshrec.serving.http.page_policy import PAGE_KINDS
from freshrec.serving.http.parameters import OBJECT_LISTS, OBJECTS
from freshrec.serving.lists.diagnosis import Diagnosis
from freshrec.serving.monitoring.checks import Checks
from freshrec.serving.monitoring.history import History
from freshrec.streams.runtime.protocol import Health

Schema = dict[str, Any]
ITEMS_A_PAGE = 10_000

_ID = {"type": "string", "minLength": 1, "maxLength": events.MAX_ID_BYTES}
_REQUEST = _ID | {"maxLength": events.MAX_REQUEST_BYTES}
_IDS = {"type": "array", "items": _ID, "maxItems": queries.MAX_N}
_TEXT = {"type": "string", "maxLength": events.MAX_QUERY_BYTES}
_TIME = {"type": ["string", "number"]}
_FIELDS = {"type": "object", "maxProperties": events.MAX_FIELDS}
_AMOUNTS = {name: {"type": "number"} for name in ("value", "quantity")}
_ENTRY = {"type": "object", "required": ["item"], "properties": {"item": _ID, "fields": _FIELDS}}
_EVENT_ENTRY = _ENTRY | {"properties": {"item": _ID, "fields": _FIELDS, **_AMOUNTS}}
_OBJECT_LIST = {"type": "array", "items": {"type": "object"}}
_OPTIONS: dict[str, tuple[Schema, str]] = {
    "user": (_ID, "Whom the list is for."),
    "n": ({"type": "integer", "minimum": 0, "maximum": queries.MAX_N}, "How many items."),
    "items": (_IDS, "The candidates to rank, or the items to start from. `item` is another name for it."),
    "text": (_TEXT, "What to search for."),
    "recent": (_IDS, "Items that count as the latest clicks, oldest first. Nothing is written."),
    "at": (_TIME, "The time of the query: ISO 8601 or an epoch number."),
    "channels": (_IDS, "The channels that offer candidates."),
    "exclude": (_IDS | {"maxItems": queries.MAX_EXCLUDED}, "Items to leave out."),
    "seen": ({"type": "object"}, 'How long feedback keeps an item out: `{"purchase": "3d"}`.'),
    "fields": (_IDS, "Item fields to return with each entry."),
    "filter": (_FIELDS, 'All must hold: `{"category": "sea", "price": {"lte": 10}}`.'),
    "context": (_FIELDS, 'As on events: `{"device": "phone"}`.'),
    "objective": (_ID, "What to order by: `click` (the default), any other feedback type, or `value`."),
    "scenario": (_ID, "A scenario or experiment of the config."),
    "after": (_REQUEST, "An earlier result's `request`, for the next page."),
    "explain": ({"type": "boolean"}, "Adds the history items and the terms behind each entry."),
    "boosts": (_OBJECT_LIST, 'Factors on scores: `[{"filter": {"brand": "acme"}, "factor": 1.5}]`.'),
    "pins": (_OBJECT_LIST, 'Items that hold a position: `[{"item": "a17", "position": 0, "even_if_seen": true}]`.'),
    "at_most": (_FIELDS, 'Items on a page for each value of a field: `{"brand": 2}`.'),
    "frequency_cap": ({"type": "object"}, 'Leaves out items that the user ignored: `{"times": 3, "within": "1d"}`.'),
    "diversity": ({"type": "number", "minimum": 0, "maximum": 1}, "How much unlike items are preferred."),
}
_RANK_OPTIONS: dict[str, tuple[Schema, str]] = {
    "ordered": ({"type": "boolean"}, "The given order is evidence, as a search engine's is."),
}
_CANDIDATES = _IDS | {"items": {"anyOf": [_ID, _ENTRY]}, "description": "Ids, or objects with fields for this list."}
_EVENT = {
    "type": "object",
    "required": ["type"],
    "properties": {
        "type": {"type": "string", "examples": ["click", *sorted(events.BUILT_IN_TYPES)]},
        **dict.fromkeys(("user", "item", "id", "scenario", "variant", "from"), _ID),
        "time": _TIME,
        "items": {"type": "array", "items": {"anyOf": [_ID, _EVENT_ENTRY]}, "maxItems": events.MAX_ITEMS},
        **_AMOUNTS,
        "position": {"type": "integer", "minimum": 0},
        "request": _REQUEST,
        "query": _TEXT,
        "context": _FIELDS,
        "fields": _FIELDS,
    },
    "examples": [{"type": "click", "user": "u1", "item": "a17"}],
}
_ERROR = {"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}}
_BEARER = {"type": "http", "scheme": "bearer"}
_REFUSALS = {
    "400": "The request is not valid. The error names the place and the cause.",
    "401": "The key is missing or unknown, or the user token is not valid.",
    "403": "The key lacks the scope, a page may not ask this, or the page's origin is not allowed.",
    "429": "Too much is in flight. See Retry-After.",
    "503": "The server is loading, or the store or the log is down. See Retry-After.",
}
_BODY_REFUSALS = {
    "408": "The body came too slowly.",
    "413": f"The body is larger than {MAX_BODY_BYTES >> 20} MB, or has more than {MAX_EVENTS} events.",
    "415": "The body is compressed.",
}


def openapi() -> Schema:
    template = "#/components/schemas/{name}"
    (result, receipt, health, audience, history, checks, diagnosis), schemas = msgspec.json.schema_components(
        [queries.Result, Receipt, Health, Audience, History, Checks, Diagnosis], ref_template=template
    )
    record, event = {"type": "object"}, {"$ref": template.format(name="Event")}
    missing = {"404": _answer("It is unknown.", _ERROR)}

    write = _guarded("feedback", "Takes events, and answers once they are durable.", receipt)
    write["security"].append({"token": []})
    write["parameters"] = [_parameter("key", {"type": "string"}, "A feedback key, for `navigator.sendBeacon`.")]
    write["responses"]["422"] = _answer("No event was valid.", receipt)
    _add_body(write, {"anyOf": [event, {"type": "array", "items": event, "maxItems": MAX_EVENTS}]})
    write["requestBody"]["description"] = "One event, a JSON array or JSON Lines, under any content type."
    paths = {"/v1/events": {"post": write}} | {f"/v1/{kind}": _query(kind, result) for kind in get_args(queries.Kind)}

    for name, scope, summary in (
        ("item", "read", "An item's fields, lifetime counts and neighbours."),
        ("user", "admin", "A user's fields, history and profile."),
    ):
        look_up = _guarded(scope, summary, record, _parameter(name, _ID, f"The {name}'s id.", required=True))
        look_up["responses"] |= missing
        paths[f"/v1/{name}"] = {"get": look_up}
    for table in ("scenarios", "experiments"):
        paths |= _definition_paths(table, missing)
    paths["/v1/audience"] = _audience(audience)
    paths["/v1/why"] = _recommend_with(
        "Why an item is or is not in the list of a recommend query.", diagnosis, "item", _ID, "a17"
    )
    paths["/v1/preview"] = _recommend_with(
        "The list of a scenario that is checked but not stored.",
        result,
        "scenario",
        record,
        {"filter": {"price": {"lte": 10}}},
    )
    span = _parameter("span", {"type": "string", "enum": list(SPANS), "default": "hour"}, "How far back.")
    page = {"type": "object", "required": ["items"], "properties": {"items": _IDS | {"maxItems": ITEMS_A_PAGE}}}
    after = _parameter("after", {"type": "string"}, "The last id of the page before.")
    size = _parameter("n", {"type": "integer", "minimum": 1, "maximum": ITEMS_A_PAGE}, "How many ids.")
    wanted = _parameter("text", _TEXT, "Words of an id or a title."), _parameter("item", _IDS, "Ids, in place of text.")
    metrics = _guarded("metrics", "Prometheus metrics.", record)
    metrics["responses"]["200"]["content"] = {"text/plain": {}}
    readiness = {"200": _answer("Loaded and caught up.", health), "503": _answer("Not yet.", health)}
    operations = {
        "/v1/items": _guarded("admin", "The ids of the visible catalogue, in order.", page, after, size),
        "/v1/titles": _guarded("admin", "Finds items, hidden ones too, or gives their titles.", record, *wanted),
        "/v1/fields": _guarded("admin", "The fields of a sample of the items, with their common values.", record),
        "/v1/variants": _guarded("admin", "Each experiment's variants, against its baseline.", record),
        "/v1/status": _guarded("admin", "All that the dashboard shows.", record),
        "/v1/history": _guarded("admin", "Traffic, latency, clicks and value over time.", history, span),
        "/v1/checks": _guarded("admin", "What is wrong with the site's integration, and what to do.", checks),
        "/metrics": metrics,
        "/healthz": {"summary": "Liveness.", "responses": {"200": {"description": "The process answers."}}},
        "/readyz": {"summary": "Readiness.", "responses": readiness},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "freshrec", "version": "1"},
        "paths": paths | {path: {"get": operation} for path, operation in operations.items()},
        "components": {
            "schemas": {"Event": _EVENT, **schemas},
            "securitySchemes": {"key": _BEARER, "token": _BEARER | {"bearerFormat": "JWT"}},
        },
    }


def _query(kind: queries.Kind, result: Schema) -> Schema:
    subject = {"rank": ["items"], "similar": ["items"], "together": ["items"], "search": ["text"]}.get(kind, [])
    options = {name: _OPTIONS[name] for name in _OPTIONS if name in subject or name not in ("items", "text")}
    options |= _RANK_OPTIONS if kind == "rank" else {}
    if kind == "together":
        options["feedback"] = (_ID, "The feedback type whose baskets are read; by default `purchase`.")
    summary = (getattr(QueryMethods, kind).__doc__ or "").splitlines()[0]
    parameters = [_parameter(name, *option, required=name in subject) for name, option in options.items()]
    by_body = _guarded("read", summary, result)
    properties = {name: schema | {"description": meaning} for name, (schema, meaning) in options.items()}
    properties |= {"items": _CANDIDATES} if kind == "rank" else {}
    _add_body(by_body, {"type": "object", "properties": properties, "required": subject, "additionalProperties": False})
    operations = {"get": _guarded("read", summary, result, *parameters), "post": by_body}
    for operation in operations.values():
        operation["security"] += [{"key": ["page"]}, {"token": []}] if kind in PAGE_KINDS else []
    return operations


def _recommend_with(summary: str, answer: Schema, key: str, schema: Schema, example: object) -> Schema:
    """An admin route whose body is a recommend query with one required key."""
    options = {name: option for name, option in _OPTIONS.items() if name not in ("items", "text")}
    properties = {name: each | {"description": meaning} for name, (each, meaning) in options.items()} | {key: schema}
    body = {"type": "object", "properties": properties, "required": [key], "additionalProperties": False}
    _add_body(operation := _guarded("admin", summary, answer), body | {"examples": [{"user": "u1", key: example}]})
    return {"post": operation}


def _definition_paths(table: str, missing: Schema) -> Schema:
    record, one = {"type": "object"}, table.removesuffix("s")
    name = {"name": "name", "in": "path", "required": True, "schema": _ID}
    operations = {
        "get": _guarded("admin", f"One {one}, with the keys that it has in a config.", record, name),
        "put": _guarded("admin", f"Checks and stores the {one}, as a new version.", record, name),
        "delete": _guarded("admin", f"Removes the stored {one}.", record, name),
    }
    versions = _guarded("admin", f"The stored versions of the {one}, oldest first.", record, name)
    _add_body(operations["put"], record)
    for operation in (*operations.values(), versions):
        operation["responses"] |= missing
    return {
        f"/v1/{table}": {"get": _guarded("admin", f"All {table} in force, by name.", record)},
        f"/v1/{table}/{{name}}": operations,
        f"/v1/{table}/{{name}}/versions": {"get": versions},
    }


def _audience(answer: Schema) -> Schema:
    summary = "The users whom an item suits best, of those who have given it no feedback."
    n = {"type": "integer", "minimum": 0, "maximum": MAX_USERS}
    parameters = _parameter("item", _ID, "The item's id.", required=True), _parameter("n", n, "How many users.")
    by_body, properties = _guarded("admin", summary, answer), {"item": _ID, "n": n}
    body = {"type": "object", "properties": properties, "required": ["item"], "additionalProperties": False}
    _add_body(by_body, body)
    return {"get": _guarded("admin", summary, answer, *parameters), "post": by_body}


def _guarded(scope: str, summary: str, answer: Schema, *parameters: Schema) -> Schema:
    refusals = {status: _answer(meaning, _ERROR) for status, meaning in _REFUSALS.items()}
    return {
        "summary": summary,
        "security": [{"key": [scope]}],
        "parameters": list(parameters),
        "responses": {"200": _answer("Done.", answer), "414": {"description": "The URL is over 64 kB."}, **refusals},
    }


def _add_body(operation: Schema, schema: Schema) -> None:
    operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    operation["responses"] |= {status: _answer(meaning, _ERROR) for status, meaning in _BODY_REFUSALS.items()}


def _parameter(name: str, schema: Schema, meaning: str, required: bool = False) -> Schema:
    is_json = name in OBJECTS | OBJECT_LISTS
    shape = {"content": {"application/json": {"schema": schema}}} if is_json else {"schema": schema}
    return {"name": name, "in": "query", "description": meaning, "required": required, **shape}


def _answer(meaning: str, schema: Schema) -> Schema:
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}
