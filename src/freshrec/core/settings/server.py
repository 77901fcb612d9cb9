"""Settings of the HTTP server."""

import re
from typing import Annotated

from msgspec import Meta

from freshrec.core.settings.section import Count, Seconds, Section
from freshrec.core.times import DAY, HOUR

MIN_SECRET_LENGTH = 32  # RFC 7518 asks for a key as long as the hash
_KEY = re.compile(r"[!-~]+")
_ORIGIN = re.compile(r"https?://[a-z0-9._:\[\]-]+")


class ServerSettings(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000  # 0 takes a free one
    processes: Annotated[int, Meta(ge=1, le=256)] | None = None  # by default, as many as suit the machine
    admin_keys: tuple[str, ...] = ()
    read_keys: tuple[str, ...] = ()
    feedback_keys: tuple[str, ...] = ()
    metrics_keys: tuple[str, ...] = ()
    page_keys: tuple[str, ...] = ()
    token_secrets: tuple[str, ...] = ()
    token_lifetime: Seconds = Seconds(HOUR)  # how far ahead a token's `exp` may lie
    page_fields: tuple[str, ...] = ("title", "url", "image")  # the item fields that pages may read and filter by
    allowed_origins: tuple[str, ...] = ()
    writes_in_flight: Count = 256
    queries_in_flight: Count = 512

    def __post_init__(self) -> None:
        if not all(_KEY.fullmatch(key) for key in self.keys):
            raise ValueError("a key or token secret must be ASCII with no spaces, and not empty")
        if set(self.admin_keys) & {*self.read_keys, *self.feedback_keys, *self.metrics_keys, *self.page_keys}:
            raise ValueError("an admin key is also listed under a narrower scope; give each scope its own key")
        if set(self.page_keys) & set(self.read_keys):
            raise ValueError("a page key is public, so it must not be in read_keys, which show any user's list")
        for secret in self.token_secrets:
            if len(secret) < MIN_SECRET_LENGTH or self.keys.count(secret) > self.token_secrets.count(secret):
                raise ValueError(f"token_secrets: each needs {MIN_SECRET_LENGTH} characters, and must not be a key")
        if not 0 < self.token_lifetime <= DAY:
            raise ValueError("token_lifetime: must be more than 0s, and at most 1d")
        for origin in self.allowed_origins:
            if origin != "*" and not _ORIGIN.fullmatch(origin):
                raise ValueError(f'allowed_origins: {origin!r} is not "*" or an origin such as "https://example.com"')
        if "*" in self.allowed_origins and not self.keys:
            raise ValueError('allowed_origins: "*" needs keys, or any page could read and delete users')

    @property
    def keys(self) -> tuple[str, ...]:
        """All keys and token secrets. A server that has any lets nobody in without a key or a token."""
        keys = self.admin_keys + self.read_keys + self.feedback_keys + self.metrics_keys + self.page_keys
        return keys + self.token_secrets
