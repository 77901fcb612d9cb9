"""Reads a Redis URL, which names one server or a service that Sentinels watch."""

from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import SentinelConnectionPool

from freshrec.core.errors import InputError

SENTINEL_PORT = 26379
_FORMS = "redis://HOST:PORT, rediss://:PASSWORD@HOST:PORT or redis+sentinel://HOST:PORT,HOST:PORT/SERVICE"


class RedisAddress(NamedTuple):
    options: dict[str, Any]  # of a connection to the primary
    declared_policy: str | None  # the `maxmemory-policy` that the URL declares, for a Redis that hides it
    service: str | None  # the name that the Sentinels know the primary by
    sentinels: list[tuple[str, int]]
    sentinel_login: dict[str, str | None]

    def pool(self, timeout: float) -> redis.ConnectionPool:
        # No retries: a commit that timed out may have been written, and only its caller can find out.
        common = {"socket_timeout": timeout, "socket_connect_timeout": min(timeout, 2), "protocol": 2}
        options: dict[str, Any] = common | {"retry": Retry(NoBackoff(), 0)} | self.options
        if self.service is None:
            return redis.ConnectionPool(**options)
        shared = {name: value for name, value in options.items() if name not in ("username", "password", "db")}
        shared["socket_timeout"] = shared["socket_connect_timeout"]  # a silent Sentinel delays asking the next
        sentinels = redis.Sentinel(self.sentinels, sentinel_kwargs=shared | self.sentinel_login)
        return SentinelConnectionPool(self.service, sentinels, **options)


def parse_redis_url(url: str) -> RedisAddress:
    """Its errors never repeat the URL, which may hold a password."""
    try:
        return _parsed(url)
    except ValueError:
        raise InputError(f"the Redis URL must look like {_FORMS}") from None


def _parsed(url: str) -> RedisAddress:
    scheme, _, rest = url.partition("://")
    if scheme not in ("redis+sentinel", "rediss+sentinel"):
        options = dict(parse_url(url))
        return RedisAddress(options, options.pop("maxmemory_policy", None), None, [], {})
    place, _, query = rest.partition("?")
    authority, _, path = place.partition("/")
    login, _, hosts = authority.rpartition("@")
    service, _, database = path.partition("/")
    parts = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinels = [(part.hostname or "", part.port or SENTINEL_PORT) for part in parts]
    if not service or not all(host for host, _ in sentinels):
        raise ValueError
    options = {"db": int(database or 0), "ssl": scheme == "rediss+sentinel"} | parse_url(f"redis://{login}@?{query}")
    sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    return RedisAddress(options, options.pop("maxmemory_policy", None), unquote(service), sentinels, sentinel_login)
