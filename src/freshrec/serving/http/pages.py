"""The dashboard and the API's reference. The files hold no data, so they need no key."""

from importlib.resources import files

import msgspec
from litestar import Response, get
from litestar.handlers import HTTPRouteHandler

from freshrec.serving.http.spec import openapi

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_PAGES = {"index.html": "/", "docs.html": "/docs"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def page_routes() -> list[HTTPRouteHandler]:
    routes = [_fixed(["/docs/openapi.json", "/openapi.json"], msgspec.json.encode(openapi()), "application/json")]
    for file in files("freshrec.serving").joinpath("console").iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            routes.append(_fixed([_PAGES.get(file.name, f"/static/{file.name}")], file.read_bytes(), media_type))
    return routes


def _fixed(paths: list[str], content: bytes, media_type: str) -> HTTPRouteHandler:
    @get(paths)
    async def page() -> Response:
        return Response(content, media_type=media_type, headers=_HEADERS)

    return page
