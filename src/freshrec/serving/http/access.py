"""Access control: keys with scopes, user tokens, and the checks that block other sites' pages."""

import ipaddress
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2s
from typing import Literal, NamedTuple

from freshrec.core.errors import InputError
from freshrec.core.settings.server import ServerSettings
from freshrec.serving.http.tokens import Tokens

Right = Literal["admin", "read", "page", "feedback", "metrics"]
_RIGHTS_OF_SCOPE: dict[Right, frozenset[Right]] = {
    "admin": frozenset({"admin", "read", "page", "feedback", "metrics"}),
    "read": frozenset({"read", "page"}),
    "page": frozenset({"page"}),
    "feedback": frozenset({"feedback"}),
    "metrics": frozenset({"metrics"}),
}
_TOKEN_RIGHTS: frozenset[Right] = frozenset({"page", "feedback"})


class Caller(NamedTuple):
    """What the sender of a request may do. `user` is set if they hold a user token."""

    rights: frozenset[Right]
    user: str | None = None


_ADMIN, _NOBODY = Caller(_RIGHTS_OF_SCOPE["admin"]), Caller(frozenset())


class Refusal(Exception):
    """An error that is answered with an HTTP status and a reason."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    """Checks keys, tokens and origins. With no key in the settings, only programs on this machine are allowed."""

    def __init__(self, settings: ServerSettings) -> None:
        if not settings.keys and not is_loopback(settings.host):
            raise InputError(
                f"{settings.host} is not a loopback address, so it needs a key: "
                "set FRESHREC_SERVER_ADMIN_KEYS, or server.admin_keys in the config"
            )
        self._origins = frozenset(settings.allowed_origins)
        self._is_keyless = not settings.keys
        self.tokens = Tokens(settings.token_secrets, settings.token_lifetime)
        self._callers: dict[bytes, Caller] = {}
        for scope, rights in _RIGHTS_OF_SCOPE.items():
            for digest in map(_digest, getattr(settings, f"{scope}_keys")):
                self._callers[digest] = Caller(rights | self._callers.get(digest, _NOBODY).rights)

    def lists(self, origin: str) -> bool:
        return origin in self._origins or "*" in self._origins

    def check(self, needed: Right, headers: Mapping[str, str], url_key: str | None = None) -> Caller:
        """Returns the caller, or raises `Refusal` if they lack the right. Header names are in lower case."""
        if self._is_keyless:
            self._check_site(headers)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        caller = self._identify(url_key or (key.strip() if scheme.lower() == "bearer" else ""), bool(url_key))
        if needed not in caller.rights:
            raise Refusal(403, f"{'a user token' if caller.user else 'this key'} lacks the {needed} scope")
        if "origin" in headers and not _is_own_origin(headers):
            if needed in _RIGHTS_OF_SCOPE["read"] and "read" in caller.rights and "admin" not in caller.rights:
                raise Refusal(403, "a read key shows any user's list, so a page needs a page key or a user token")
            self._check_origin(headers)
        return caller

    def _identify(self, key: str, in_url: bool) -> Caller:
        caller = self._callers.get(_digest(key))
        if caller is None and self.tokens.keys and key.count(".") == 2:
            try:
                caller = Caller(_TOKEN_RIGHTS, self.tokens.user_of(key))
            except InputError as error:
                raise Refusal(401, f"the token is not valid: {error}") from None
        if caller is None:
            if self._is_keyless:
                return _ADMIN
            raise Refusal(401, "a valid key is needed, as `Authorization: Bearer KEY`")
        if in_url and (caller.user or "admin" in caller.rights):
            what = "a user token" if caller.user else "an admin key"
            raise Refusal(403, f"{what} is not taken in a URL, which proxies log; use the Authorization header")
        return caller

    def _check_site(self, headers: Mapping[str, str]) -> None:
        # A page whose own name was made to resolve to 127.0.0.1 has the same origin, but not a loopback Host.
        host = headers.get("host", "localhost")
        if not is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]):
            raise Refusal(403, "a server without keys answers only to localhost or a loopback address")
        if "origin" in headers:
            self._check_origin(headers)
        elif headers.get("sec-fetch-site") in ("cross-site", "same-site"):  # a script or image tag sends no Origin
            raise Refusal(403, "a page on another site may not use a server without keys")

    def _check_origin(self, headers: Mapping[str, str]) -> None:
        origin = headers["origin"]
        if not _is_own_origin(headers) and not self.lists(origin):
            raise Refusal(403, f"the origin {origin[:100]} is not in server.allowed_origins")


def _is_own_origin(headers: Mapping[str, str]) -> bool:
    """Behind a proxy the Host may be an inner name, so the browser's Sec-Fetch-Site counts too."""
    return (
        headers["origin"].partition("://")[2] == headers.get("host") or headers.get("sec-fetch-site") == "same-origin"
    )


def _digest(key: str) -> bytes:
    """Keys are looked up by digest, so that the time taken tells nothing of them."""
    return blake2s(key.encode(errors="replace")).digest()
