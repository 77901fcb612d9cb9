"""The console, the API's reference and the module for web pages. The files hold no data, so they need no key."""

import gzip
from importlib.resources import files
from importlib.resources.abc import Traversable

import msgspec
from litestar import Request, Response, get
from litestar.handlers import HTTPRouteHandler

from freshrec.serving.http.spec import openapi
from freshrec.serving.http.spec_examples import with_examples

_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
    "txt": "text/plain",
}
_PAGES = {"index.html": "/", "docs.html": "/docs"}
_HEADERS = {
    # Swagger UI's style sheet holds its icons as `data:` images.
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def page_routes() -> list[HTTPRouteHandler]:
    serving = files("freshrec.serving")
    spec = msgspec.json.encode(with_examples(openapi()))
    return [
        _fixed(["/docs/openapi.json", "/openapi.json"], spec, "application/json"),
        *file_routes(serving / "console", "/static", _PAGES),
        *file_routes(serving / "console" / "vendor", "/static/vendor", {}),
        *file_routes(serving / "browser", "/static", {}),
    ]


def file_routes(folder: Traversable, prefix: str, paths: dict[str, str]) -> list[HTTPRouteHandler]:
    """Serves each web file of a folder under `prefix`, or at the path that `paths` gives for its name.

    A file that is stored with gzip is served without the `.gz` in its name.
    """
    routes = []
    for file in folder.iterdir():
        name = file.name.removesuffix(".gz")
        if media_type := _MEDIA_TYPES.get(name.rpartition(".")[2]):
            serve = _fixed if name == file.name else _compressed
            routes.append(serve([paths.get(name, f"{prefix}/{name}")], file.read_bytes(), media_type))
    return routes


def _fixed(paths: list[str], content: bytes, media_type: str) -> HTTPRouteHandler:
    @get(paths)
    async def page(request: Request) -> Response:
        if paths == ["/docs"] and request.scope["raw_path"].partition(b"?")[0].endswith(b"/"):
            # The page's links are relative, as is this one, so that they work under a proxy's prefix.
            return Response(b"", status_code=308, headers={"location": "../docs"})
        return Response(content, media_type=media_type, headers=_HEADERS)

    return page


def _compressed(paths: list[str], content: bytes, media_type: str) -> HTTPRouteHandler:
    headers = _HEADERS | {"vary": "accept-encoding"}

    @get(paths)
    async def page(request: Request) -> Response:
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(content, media_type=media_type, headers=headers | {"content-encoding": "gzip"})
        return Response(gzip.decompress(content), media_type=media_type, headers=headers)

    return page
