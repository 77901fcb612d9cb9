"""A real Redis primary, its replica and a Sentinel on loopback, for tests and the drill."""

from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import redis

from tools.services import HOST, Redis, Server, find_program, wait_until

SERVICE = "main"
PATIENCE = 120  # seconds


class Sentinel(Server):
    """It watches `primary` alone, so its own vote is a quorum. It is too patient to react to a mere restart."""

    def __init__(self, folder, primary_port, lines=()):
        super().__init__(folder)
        self.lines = [
            f"bind {HOST}",
            f"port {self.port}",
            f"sentinel monitor {SERVICE} {HOST} {primary_port} 1",
            f"sentinel down-after-milliseconds {SERVICE} {PATIENCE * 1000}",
            f"sentinel failover-timeout {SERVICE} 3000",
            *lines,
        ]

    def prepare(self):
        config = self.folder / "sentinel.conf"
        config.write_text("".join(f"{line}\n" for line in self.lines))
        return [find_program("redis-server", "Redis"), str(config), "--sentinel", "--dir", str(self.folder)]

    def is_ready(self):
        return bool(self.ask(b"PING\r\n"))


class ReplicatedRedis:
    """`url` names the Sentinel, and `primary` is the server that took writes when it was last asked."""

    def __init__(self, folder):
        folder, quick = Path(folder), ["--repl-diskless-sync-delay", "0"]
        self.primary = Redis(folder / "first", arguments=quick)
        self.replica = Redis(folder / "second", arguments=[*quick, "--replicaof", HOST, str(self.primary.port)])
        self.sentinel = Sentinel(folder / "sentinel", self.primary.port)
        self.url = f"redis+sentinel://{self.sentinel.address}/{SERVICE}"
        self._quick = quick

    def __enter__(self):
        with ExitStack() as stack:
            for server in (self.primary, self.replica):
                stack.callback(server.start().kill)
            assert wait_until(self._is_replicating, PATIENCE), "the replica did not connect"
            stack.callback(self.sentinel.start().kill)
            self._started = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._started.close()

    def fail_over(self):
        """Kills the primary, waits until the replica is promoted, and brings the old one back as a replica."""
        assert wait_until(self._can_fail_over, PATIENCE), "the Sentinel did not find the replica"
        self.primary.kill()
        self._set_patience(1000)
        assert wait_until(lambda: self._named_port() == self.replica.port, PATIENCE), "no replica was promoted"
        self._set_patience(PATIENCE * 1000)
        self.primary, self.replica = self.replica, self.primary
        self.primary.arguments = self._quick
        self.replica.arguments = [*self._quick, "--replicaof", HOST, str(self.primary.port)]
        self.replica.start()

    @contextmanager
    def primary_down(self):
        """Kills the primary and starts it again, with no failover."""
        self.primary.kill()
        yield self.primary
        self.primary.start()

    def _set_patience(self, milliseconds):
        with client_of(self.sentinel) as client:
            client.sentinel_set(SERVICE, "down-after-milliseconds", milliseconds)

    def _is_replicating(self):
        with suppress(redis.RedisError), client_of(self.replica) as client:
            return client.info("replication").get("master_link_status") == "up"

    def _can_fail_over(self):
        with client_of(self.sentinel) as client:
            replicas = client.sentinel_slaves(SERVICE)
        return self._is_replicating() and any(each["flags"] == "slave" for each in replicas)

    def _named_port(self):
        with client_of(self.sentinel) as client:
            return client.sentinel_master(SERVICE)["port"]


def client_of(server):
    return closing(redis.Redis(HOST, server.port, protocol=2))
