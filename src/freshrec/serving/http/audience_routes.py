"""The route that gives an item's audience. It names users, so it needs an admin key."""

from collections.abc import Callable

from litestar import Request, Response, route
from litestar.handlers import HTTPRouteHandler

from freshrec.core.audience import check_audience_query
from freshrec.core.errors import InputError
from freshrec.serving.http.limits import held_body
from freshrec.serving.http.parameters import read_object, read_options
from freshrec.serving.http.service import Service


def audience_route(service: Service, reply: Callable[[object], Response]) -> HTTPRouteHandler:
    @route("/v1/audience", http_method=["GET", "POST"], status_code=200)
    async def audience(request: Request) -> Response:
        service.access.check("admin", request.headers)
        options = read_options(request.scope["query_string"])
        if "item" in options:
            options["item"], *others = options["item"]
            if others:
                raise InputError("item: is given twice")
        if request.method == "POST":
            async with held_body(service.bodies, request.headers, request.receive) as body:
                options |= read_object("body", body or "{}")
        query = check_audience_query(options)
        service.require_ready()
        return reply(await service.read(service.answers.audience, query))

    return audience
