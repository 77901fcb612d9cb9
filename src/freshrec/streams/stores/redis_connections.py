"""Connections to Redis's primary, which follow it through a failover."""

import time
from typing import Any
from weakref import WeakKeyDictionary

import hiredis
import redis
from redis.exceptions import AskError, ClusterCrossSlotError, ClusterDownError, NoPermissionError
from redis.sentinel import MasterNotFoundError

from freshrec.core.errors import FreshrecError, StateError, Unavailable
from freshrec.streams.stores.redis_url import RedisAddress

# Seconds. A replaced primary may go on answering reads, so only a new connection finds its successor.
CONNECTION_LIFETIME = 10.0


class CommandRefused(StateError):
    """Redis lacks a command, or does not let this user run it."""


class RedisConnections:
    """A pool of connections that any thread may use."""

    def __init__(self, address: RedisAddress, timeout: float) -> None:
        self._address, self._pool = address, address.pool(timeout)
        self._expiries: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._primary: object = None  # the socket address that the latest connection reached

    def send(self, commands: list[tuple]) -> list[Any]:
        """One round trip, with raw replies. A pipeline object costs more than the trip itself."""
        try:
            connection = self._pool.get_connection()
            try:
                self._renew(connection)
                connection.send_packed_command(list(map(hiredis.pack_command, commands)))
                return [connection.read_response() for _ in commands]
            except BaseException:
                connection.disconnect()  # replies may be left unread
                raise
            finally:
                self._pool.release(connection)
        except (redis.RedisError, OSError) as error:
            if isinstance(error, redis.ResponseError):  # such as READONLY, which the idle connections would get too
                self._pool.disconnect(inuse_connections=False)
            raise self._explained(error) from None

    def close(self) -> None:
        self._pool.disconnect()

    def _renew(self, connection: Any) -> None:
        """Keeps all connections on one server, or a worker could commit to the new primary rows read from the old."""
        now, peer = time.monotonic(), _peer(connection)
        self._primary = self._primary or peer
        if peer != self._primary or now >= self._expiries.setdefault(connection, now + CONNECTION_LIFETIME):
            connection.disconnect()
            connection.connect()
            self._primary, self._expiries[connection] = _peer(connection), now + CONNECTION_LIFETIME

    def _explained(self, error: Exception) -> FreshrecError:
        text = str(error)
        if isinstance(error, redis.AuthenticationError):
            return StateError(f"Redis refused the login: {text}")
        if isinstance(error, NoPermissionError):
            return CommandRefused(f"Redis refused a command: {text}; allow it for this user")
        if "unknown command" in text:  # the rest of the reply repeats the arguments
            return CommandRefused(f"Redis: {text.partition(',')[0]}; freshrec needs it, and Redis 6.2 or later")
        if isinstance(error, AskError | ClusterCrossSlotError | ClusterDownError):
            return StateError("Redis is in cluster mode; freshrec needs one primary, with or without Sentinel")
        if isinstance(error, MasterNotFoundError):
            hosts = ", ".join(f"{host}:{port}" for host, port in self._address.sentinels)
            return Unavailable(
                f"Redis: no Sentinel at {hosts} names a live primary for {self._address.service!r}; "
                "unless a failover is under way, check the URL's service name, sentinel_password and TLS options"
            )
        if isinstance(error, redis.ReadOnlyError) or "READONLY" in text:
            return Unavailable("Redis is a read-only replica; unless a failover is under way, give the primary's URL")
        return Unavailable(f"Redis: {text[-300:]}")


def _peer(connection: Any) -> object:
    """The address that a connection has reached, or None if another thread has closed the connection."""
    socket = connection._sock
    return socket and socket.getpeername()
