"""The HTTP routes."""

import heapq
import logging
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, cast, get_args

import msgspec
from litestar import Litestar, Request, Response, asgi, get, post
from litestar.config.cors import CORSConfig
from litestar.exceptions import HTTPException
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from freshrec.core.definitions import Table
from freshrec.core.errors import FreshrecError, InputError, unknown
from freshrec.core.queries import Kind
from freshrec.serving.http.access import Refusal, Right
from freshrec.serving.http.audience_routes import audience_route
from freshrec.serving.http.catalogue_routes import catalogue_routes
from freshrec.serving.http.definition_routes import definition_routes
from freshrec.serving.http.diagnostic_routes import diagnostic_routes
from freshrec.serving.http.limits import held_body
from freshrec.serving.http.page_policy import PAGE_KINDS
from freshrec.serving.http.pages import page_routes
from freshrec.serving.http.parameters import read_object, read_options, read_pairs
from freshrec.serving.http.probes import JSON, HealthMetrics, make_registry
from freshrec.serving.http.service import Service
from freshrec.serving.http.spec import ITEMS_A_PAGE
from freshrec.serving.monitoring.metrics import StatusMetrics
from freshrec.serving.monitoring.status import variants_of
from freshrec.streams.runtime.protocol import Runtime, visible_items

logger = logging.getLogger(__name__)
_encode = msgspec.json.Encoder(enc_hook=lambda value: value.tolist()).encode  # a model's status may hold NumPy's
_PRIVATE = {"cache-control": "no-store"}
_JSON_HEADERS = [(b"content-type", JSON.encode()), (b"cache-control", b"no-store")]
# Granian may drop a connection whose request's body was not read, so the client is told not to use it again.
_CLOSE = {"connection": "close"}
_HEADERS_OF_STATUS = {
    401: _CLOSE | {"www-authenticate": "Bearer"},
    **dict.fromkeys((403, 408, 413, 415), _CLOSE),
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


def make_app(service: Service, more_routes: Sequence[HTTPRouteHandler] = ()) -> Litestar:
    origins = list(service.settings.server.allowed_origins)
    cors = CORSConfig(origins, ["GET", "POST"], ["Authorization", "Content-Type"], expose_headers=["Retry-After"])
    as_admin = partial(_authorise, service, right="admin")
    return Litestar(
        [
            *(asgi(path, copy_scope=False)(query) for path, query in _queries(service).items()),
            *_data_routes(service),
            audience_route(service, _json),
            *catalogue_routes(service, _json),
            *_operation_routes(service),
            *diagnostic_routes(service, lambda request, *known: _authorise(service, request, "admin", *known), _json),
            *(route for table in get_args(Table) for route in definition_routes(service, table, as_admin, _json)),
            *page_routes(),
            *more_routes,
        ],
        cors_config=cors if origins else None,
        exception_handlers={Exception: partial(_error_response, service)},
        logging_config=None,
        openapi_config=None,
        debug=False,
    )


def with_shortcut(service: Service, app: Litestar) -> ASGIApp:
    """Takes queries past Litestar's router and middleware, unless they come from a page, which may need CORS."""
    queries = _queries(service)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if (query := queries.get(scope["path"])) is None or b"origin" in dict(scope["headers"]):
            return await app(scope, receive, send)
        try:
            await query(scope, receive, send)
        except Exception as error:
            request: Request = Request(scope)
            await _error_response(service, request, error).to_asgi_response(None, request)(scope, receive, send)

    return route


def _queries(service: Service) -> dict[str, ASGIApp]:
    return {f"/v1/{kind}": _query_route(service, kind) for kind in get_args(Kind)}


def _query_route(service: Service, kind: Kind) -> ASGIApp:
    """Makes a query's route. It is bare ASGI, which saves the cost of Litestar's request and response objects."""
    right: Right = "page" if kind in PAGE_KINDS else "read"

    async def query(scope: Scope, receive: Receive, send: Send) -> None:
        started, headers, method = time.perf_counter(), _headers(scope), scope.get("method")
        if method not in ("GET", "POST"):
            raise HTTPException(status_code=405, detail="use GET or POST", headers={"allow": "GET, POST"})
        caller = service.access.check(right, headers)
        options = read_options(scope["query_string"])
        if method == "POST":
            async with held_body(service.bodies, headers, receive) as body:
                options |= read_object("body", body or "{}")
        result = await service.ask(kind, options, caller)
        if not result.items:
            service.require_ready()
        await send(cast(Any, {"type": "http.response.start", "status": 200, "headers": _JSON_HEADERS}))
        await send({"type": "http.response.body", "body": _encode(result), "more_body": False})
        service.metrics.observe_request(kind, time.perf_counter() - started)

    return query


def _data_routes(service: Service) -> list[HTTPRouteHandler]:
    @post("/v1/events")
    async def events(request: Request) -> Response:
        started, headers = time.perf_counter(), _headers(request.scope)
        url_key = dict(read_pairs(request.scope["query_string"])).get("key")  # sendBeacon cannot set a header
        caller = service.access.check("feedback", headers, url_key)
        async with held_body(service.bodies, headers, request.receive) as body:
            receipt = await service.ingest(body, caller)
        service.metrics.observe_request("events", time.perf_counter() - started)
        return _json(receipt, 200 if receipt.accepted or receipt.duplicates else 422)

    async def look_up(request: Request, right: Right, what: str) -> Response:
        name = _authorise(service, request, right, what).get(what)
        if (found := await service.read(getattr(service.answers, what), name)) is None:
            service.require_ready()
            raise Refusal(404, f"{what}: {name!r} is unknown")
        return _json(found)

    @get("/v1/item")
    async def item(request: Request) -> Response:
        return await look_up(request, "read", "item")

    @get("/v1/user")
    async def user(request: Request) -> Response:
        return await look_up(request, "admin", "user")

    @get("/v1/items")
    async def items(request: Request) -> Response:
        given = _authorise(service, request, "admin", "after", "n")
        n = given.get("n", str(ITEMS_A_PAGE))
        if not (n.isascii() and n.isdecimal() and len(n) < 10 and 0 < int(n) <= ITEMS_A_PAGE):
            raise InputError(f"n: must be a whole number from 1 to {ITEMS_A_PAGE}")
        service.require_ready()
        return _json(
            {"items": await service.read(_items_after, service.answers.runtime, given.get("after", ""), int(n))}
        )

    return [events, item, user, items]


def _operation_routes(service: Service) -> list[HTTPRouteHandler]:
    status_metrics = StatusMetrics(lambda: service.status_reader)
    registry = make_registry(HealthMetrics(service.health), service.metrics, status_metrics)

    @get("/healthz")
    async def healthz() -> bytes:
        return b""

    @get("/readyz")
    async def readyz() -> Response:
        health = service.health()
        return _json(health, 200 if health.ready else 503)

    @get("/metrics")
    async def metrics(request: Request) -> Response:
        service.access.check("metrics", _headers(request.scope))
        return Response(await service.read(generate_latest, registry), headers={"content-type": CONTENT_TYPE_LATEST})

    @get("/v1/status")
    async def status(request: Request) -> Response:
        _authorise(service, request, "admin")
        return _json(await service.read(service.overview))

    @get("/v1/variants")
    async def variants(request: Request) -> Response:
        _authorise(service, request, "admin")
        return _json({"variants": await service.read(variants_of, service.answers.runtime)})

    return [healthz, readyz, metrics, status, variants]


def _items_after(runtime: Runtime, after: str, n: int) -> list[str]:
    return heapq.nsmallest(n, (item for item in visible_items(runtime) if item > after))


def _headers(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def _authorise(service: Service, request: Request, right: Right, *known: str) -> dict[str, str]:
    """Checks the caller's key and scope, and returns the query parameters."""
    service.access.check(right, _headers(request.scope))
    given = dict(read_pairs(request.scope["query_string"]))
    for name in given.keys() - set(known):
        raise unknown("parameter", name, known)
    return given


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    headers = _PRIVATE | _HEADERS_OF_STATUS.get(status, {}) | (headers or {})
    return Response(_encode(content), status_code=status, media_type=JSON, headers=headers)


def _error_response(service: Service, request: Request, error: Exception) -> Response:
    reason, headers = str(error), None
    if isinstance(error, Refusal):
        status = error.status
    elif isinstance(error, InputError):
        status = 400
    elif isinstance(error, HTTPException):
        status, reason, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, FreshrecError):
        status = 503
    else:
        logger.error("a request failed", exc_info=error, extra={"path": request.scope["path"]})
        status, reason = 500, "the server failed; its log has the cause"
    service.metrics.observe_refusal(status)
    return _json({"error": reason}, status, headers)
