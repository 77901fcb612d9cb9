"""The server side of the demo's example shop. Like a real shop's, it knows customers by a cookie and signs tokens."""

import re
import secrets
import time
from importlib.resources import files

import jwt
from litestar import Request, Response, get, post
from litestar.handlers import HTTPRouteHandler
from litestar.response import Redirect

from freshrec.serving.http.pages import file_routes
from freshrec.serving.http.tokens import ALGORITHM, signing_key

FIELDS = ("title", "category", "price")  # those that the page shows
TOKEN_SECONDS = 60
_COOKIE = "freshrec-shopper"
_SHOPPER = re.compile(r"shopper-[0-9a-f]{16}")


class ExampleShop:
    """The shop's routes. If `is_private`, its path cannot be guessed, since whoever opens it gets a token."""

    def __init__(self, is_private: bool) -> None:
        self.key = signing_key(secrets.token_urlsafe())
        self.path = f"/shop-{secrets.token_hex()}" if is_private else "/shop"

    def routes(self) -> list[HTTPRouteHandler]:
        @get(self.path)
        async def front() -> Redirect:
            return Redirect(f"{self.path}/index.html")

        @post(f"{self.path}/token", status_code=200)
        async def token(request: Request) -> Response:
            known = _SHOPPER.fullmatch(request.cookies.get(_COOKIE, ""))
            user = known[0] if known else f"shopper-{secrets.token_hex(8)}"
            signed = jwt.encode({"sub": user, "exp": int(time.time()) + TOKEN_SECONDS}, self.key, ALGORITHM)
            response = Response(signed, media_type="text/plain")
            response.set_cookie(_COOKIE, user, path=self.path, httponly=True, samesite="strict")
            return response

        @post(f"{self.path}/sign-out", status_code=200)
        async def sign_out() -> Response:
            response = Response("", media_type="text/plain")
            response.delete_cookie(_COOKIE, path=self.path)
            return response

        return [front, token, sign_out, *file_routes(files("freshrec.serving") / "browser" / "shop", self.path, {})]
