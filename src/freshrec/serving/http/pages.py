"""The dashboard, the API's reference and the module for web pages. The files hold no data, so they need no key."""

from importlib.resources import files
from importlib.resources.abc import Traversable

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
    serving = files("freshrec.serving")
    return [
        _fixed(["/docs/openapi.json", "/openapi.json"], msgspec.json.encode(openapi()), "application/json"),
        *file_routes(serving / "console", "/static", _PAGES),
        *file_routes(serving / "browser", "/static", {}),
    ]


def file_routes(folder: Traversable, prefix: str, paths: dict[str, str]) -> list[HTTPRouteHandler]:
    """Serves each web file of a folder under `prefix`, or at the path that `paths` gives for its name."""
    return [
        _fixed([paths.get(file.name, f"{prefix}/{file.name}")], file.read_bytes(), media_type)
        for file in folder.iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    ]


def _fixed(paths: list[str], content: bytes, media_type: str) -> HTTPRouteHandler:
    @get(paths)
    async def page() -> Response:
        return Response(content, media_type=media_type, headers=_HEADERS)

    return page
