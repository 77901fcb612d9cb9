"""Adds groups and working examples to the OpenAPI document, so that a request can be tried from /docs as it stands."""

from copy import deepcopy
from typing import Any, get_args

from freshrec.core.queries import Kind

_QUERY = {"user": "ann", "n": 5}
_SCENARIO = {"n": 8, "boosts": [{"filter": {"category": "sea"}, "factor": 2}]}
_BODIES: dict[str, Any] = {
    "/v1/events": [
        {"type": "item", "item": "tides", "fields": {"title": "Tide tables", "category": "sea"}},
        {"type": "item", "item": "moon", "fields": {"title": "The moon", "category": "sky"}},
        {"type": "click", "user": "ann", "item": "tides"},
    ],
    "/v1/recommend": _QUERY | {"fields": ["title"]},
    "/v1/recall": _QUERY,
    "/v1/rank": {"user": "ann", "items": ["tides", "moon"]},
    "/v1/similar": {"items": ["tides"], "n": 5},
    "/v1/together": {"items": ["tides"], "n": 5},
    "/v1/trending": {"n": 5},
    "/v1/search": {"text": "moon", "n": 5},
    "/v1/audience": {"item": "moon", "n": 5},
    "/v1/preview": _QUERY | {"scenario": _SCENARIO},
    "/v1/why": _QUERY | {"item": "tides"},
    "/v1/scenarios/{name}": _SCENARIO,
    "/v1/experiments/{name}": {"example": 1},
}
_PARAMETERS: dict[str, dict[str, Any]] = {  # where a route has no body to take them from
    "/v1/item": {"item": "tides"},
    "/v1/user": {"user": "ann"},
    "/v1/titles": {"text": "moon"},
}
_NAMES = {"scenarios": "example", "experiments": "example-test"}
_GROUPS = {  # the routes in each; the others are in the last group
    "Events": ("events",),
    "Lists": (*get_args(Kind), "audience"),
    "Users and items": ("user", "item", "items", "titles", "fields", "why"),
    "Scenarios and experiments": ("scenarios", "experiments", "preview", "variants"),
}
_OTHER_GROUP = "Operation"


def with_examples(spec: dict[str, Any]) -> dict[str, Any]:
    paths = {}
    for path, operations in spec["paths"].items():
        route = path.removeprefix("/v1").split("/")[1]
        group = next((name for name, routes in _GROUPS.items() if route in routes), _OTHER_GROUP)
        paths[path] = {method: deepcopy(operation) | {"tags": [group]} for method, operation in operations.items()}
        for operation in paths[path].values():
            body = _BODIES.get(path)
            if body and "requestBody" in operation:
                operation["requestBody"]["content"]["application/json"]["example"] = body
            given = {"name": _NAMES[route]} if route in _NAMES else _PARAMETERS.get(path, body)
            for parameter in operation.get("parameters", ()):
                if isinstance(given, dict) and parameter["name"] in given:
                    parameter["example"] = given[parameter["name"]]
    return spec | {"tags": [{"name": name} for name in (*_GROUPS, _OTHER_GROUP)], "paths": paths}
