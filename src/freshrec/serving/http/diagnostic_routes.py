"""The routes that show how a site is doing and why a list is what it is. All need an admin key."""

from collections.abc import Callable
from typing import Any

from litestar import Request, Response, get, post
from litestar.handlers import HTTPRouteHandler

from freshrec.core.errors import InputError
from freshrec.core.queries import Query, check_query
from freshrec.serving.http.limits import held_body
from freshrec.serving.http.parameters import read_object
from freshrec.serving.http.service import Service
from freshrec.serving.monitoring.checks import run_checks
from freshrec.serving.monitoring.history import read_history


def diagnostic_routes(
    service: Service, authorise: Callable[..., dict[str, str]], reply: Callable[[object], Response]
) -> list[HTTPRouteHandler]:
    """`authorise` takes a request and the names of its query parameters, and returns their values."""

    async def report(read: Callable[..., object], *arguments: str) -> Response:
        service.require_ready()
        await service.read(service.flush_history)
        return reply(await service.read(read, service.answers.runtime, *arguments))

    async def query_with(request: Request, key: str) -> tuple[Query, Any]:
        authorise(request)
        async with held_body(service.bodies, request.headers, request.receive) as body:
            options = read_object("body", body or "{}")
        if (subject := options.pop(key, None)) is None:
            raise InputError(f"{key}: is missing")
        query = check_query("recommend", options)
        service.require_ready()
        return query, subject

    @get("/v1/history")
    async def history(request: Request) -> Response:
        return await report(read_history, authorise(request, "span").get("span", "hour"))

    @get("/v1/checks")
    async def checks(request: Request) -> Response:
        authorise(request)
        return await report(run_checks)

    @post("/v1/why", status_code=200)
    async def why(request: Request) -> Response:
        query, item = await query_with(request, "item")
        return reply(await service.read(service.answers.why, query, item))

    @post("/v1/preview", status_code=200)
    async def preview(request: Request) -> Response:
        query, scenario = await query_with(request, "scenario")
        return reply(await service.read(service.answers.preview, query, scenario))

    return [history, checks, why, preview]
