"""The routes that read and change scenarios and experiments. All need an admin key."""

from collections.abc import Callable
from typing import Any

from litestar import Request, Response, delete, get, put
from litestar.handlers import HTTPRouteHandler

from freshrec.core.definitions import Table, check_name
from freshrec.serving.http.access import Refusal
from freshrec.serving.http.limits import held_body
from freshrec.serving.http.parameters import read_object
from freshrec.serving.http.service import Service


def definition_routes(
    service: Service, table: Table, authorise: Callable[[Request], object], reply: Callable[[object], Response]
) -> list[HTTPRouteHandler]:
    async def in_force(request: Request) -> dict[str, Any]:
        authorise(request)
        service.require_ready()
        return await service.read(service.answers.editor.definitions, table)

    async def existing(request: Request) -> Any:
        if (found := (await in_force(request)).get(name := _name(request))) is None:
            raise Refusal(404, f"unknown {table.removesuffix('s')} {name[:80]!r}")
        return found

    @get(f"/v1/{table}")
    async def read_all(request: Request) -> Response:
        return reply({table: await in_force(request)})

    @get(f"/v1/{table}/{{name:str}}")
    async def read_one(request: Request) -> Response:
        return reply(await existing(request))

    @get(f"/v1/{table}/{{name:str}}/versions")
    async def read_versions(request: Request) -> Response:
        await in_force(request)
        return reply({"versions": await service.read(service.answers.editor.versions, table, _name(request))})

    @put(f"/v1/{table}/{{name:str}}")
    async def write(request: Request) -> Response:
        await in_force(request)
        async with held_body(service.bodies, request.headers, request.receive) as body:
            definition = read_object("body", body)
        await service.read(service.answers.editor.define, table, _name(request), definition)
        return reply(definition)

    @delete(f"/v1/{table}/{{name:str}}", status_code=200)
    async def remove(request: Request) -> Response:
        await existing(request)
        await service.read(service.answers.editor.define, table, _name(request), None)
        return reply({})

    return [read_all, read_one, read_versions, write, remove]


def _name(request: Request) -> str:
    return check_name(request.path_params["name"])
