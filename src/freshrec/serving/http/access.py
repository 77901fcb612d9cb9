"""Access control: keys with scopes, and the checks that block other sites' pages."""

import ipaddress
from collections.abc import Mapping
from hashlib import blake2s
from typing import Literal

from freshrec.core.errors import InputError
from freshrec.core.settings.server import ServerSettings

Right = Literal["admin", "read", "feedback", "metrics"]
ALL_RIGHTS: frozenset[Right] = frozenset({"admin", "read", "feedback", "metrics"})


class Refusal(Exception):
    """An error that is answered with an HTTP status and a reason."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    """Checks keys and origins. With no key in the settings, only programs on this machine are allowed."""

    def __init__(self, settings: ServerSettings) -> None:
        if not settings.keys and not is_loopback(settings.host):
            raise InputError(
                f"{settings.host} is not a loopback address, so it needs a key: "
                "set FRESHREC_SERVER_ADMIN_KEYS, or server.admin_keys in the config"
            )
        self._origins = frozenset(settings.allowed_origins)
        self._rights: dict[bytes, frozenset[Right]] = {}
        for right in ALL_RIGHTS:
            for digest in map(_digest, getattr(settings, f"{right}_keys")):
                held = self._rights.get(digest, frozenset())
                self._rights[digest] = ALL_RIGHTS if right == "admin" else held | {right}

    def lists(self, origin: str) -> bool:
        return origin in self._origins or "*" in self._origins

    def check(self, needed: Right, headers: Mapping[str, str], url_key: str | None = None) -> frozenset[Right]:
        """Returns the caller's scopes, or raises `Refusal` if `needed` is not one. Header names are in lower case."""
        if not self._rights:
            self._check_site(headers)
            return ALL_RIGHTS
        scheme, _, key = headers.get("authorization", "").partition(" ")
        rights = self._rights.get(_digest(url_key or (key.strip() if scheme.lower() == "bearer" else "")))
        if rights is None:
            raise Refusal(401, "a valid key is needed, as `Authorization: Bearer KEY`")
        if url_key and "admin" in rights:
            raise Refusal(403, "an admin key is not taken in a URL, which proxies log; use the Authorization header")
        if needed not in rights:
            raise Refusal(403, f"this key lacks the {needed} scope")
        if "origin" in headers:
            self._check_origin(headers)
        return rights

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
        # Behind a proxy the Host may be an inner name, so the browser's Sec-Fetch-Site counts too.
        is_own = origin.partition("://")[2] == headers.get("host") or headers.get("sec-fetch-site") == "same-origin"
        if not is_own and not self.lists(origin):
            raise Refusal(403, f"the origin {origin[:100]} is not in server.allowed_origins")


def _digest(key: str) -> bytes:
    """Keys are looked up by digest, so that the time taken tells nothing of them."""
    return blake2s(key.encode(errors="replace")).digest()
