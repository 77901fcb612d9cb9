"""The routes that search the catalogue for the console. They show hidden items, so they need an admin key."""

from collections.abc import Callable

from litestar import Request, Response, get
from litestar.handlers import HTTPRouteHandler

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import check_ids, check_query_text, checked
from freshrec.serving.catalogue_search import common_values, find_items, titles_of
from freshrec.serving.http.parameters import read_options
from freshrec.serving.http.service import Service

MAX_TITLES = 1000


def catalogue_routes(service: Service, reply: Callable[[object], Response]) -> list[HTTPRouteHandler]:
    def options_of(request: Request, *known: str) -> dict:
        service.access.check("admin", request.headers)
        options = read_options(request.scope["query_string"])
        for name in options.keys() - set(known):
            raise unknown("parameter", name, known)
        service.require_ready()
        return options

    @get("/v1/titles")
    async def titles(request: Request) -> Response:
        options = options_of(request, "text", "item")
        if len(options) != 1:
            raise InputError("give either text or item")
        if "text" in options:
            text = checked(options, "text", check_query_text) or ""
            return reply({"items": await service.read(find_items, service.answers.runtime, text)})
        items = checked(options, "item", lambda value: check_ids(value, MAX_TITLES))
        return reply({"items": await service.read(titles_of, service.answers.runtime, items)})

    @get("/v1/fields")
    async def fields(request: Request) -> Response:
        options_of(request)
        return reply({"fields": await service.read(common_values, service.answers.runtime)})

    return [titles, fields]
