"""The store on Redis servers as they are really run: replicated, managed, secured, or short of memory."""

import socket
import subprocess
from contextlib import ExitStack, closing

import pytest

from freshrec.core.errors import InputError, StateError, Unavailable
from freshrec.core.ports import Commit, Position
from freshrec.core.settings.cluster import RedisSettings
from freshrec.streams.stores import redis_connections
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.redis_url import parse_redis_url
from tools.cluster import eventually
from tools.sentinel import SERVICE, ReplicatedRedis, Sentinel, client_of
from tools.services import HOST, Redis, free_port


@pytest.fixture
def stack(redis_server):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(stack):
    return lambda url: stack.enter_context(closing(RedisStore(RedisSettings(url=url))))


@pytest.fixture
def start(stack, tmp_path):
    return lambda *arguments: stack.enter_context(Redis(tmp_path / str(free_port()), arguments=arguments))


@pytest.fixture
def endpoint(monkeypatch, start):
    """Two servers, and one name that leads to whichever is first in the list, as a provider's DNS name does."""
    servers, resolve = [start(), start()], socket.getaddrinfo

    def resolved(host, port, *rest):
        return resolve(HOST, servers[0].port if host == "primary.test" else port, *rest)

    monkeypatch.setattr("socket.getaddrinfo", resolved)
    return servers


def test_a_writer_leaves_a_primary_that_was_demoted(endpoint, connect):
    store, (old, new) = connect("redis://primary.test"), endpoint
    store.commit(Commit(cursors={"at": "old"}))
    with client_of(old) as client:
        client.replicaof(HOST, new.port)
    endpoint.reverse()
    with pytest.raises(Unavailable, match="read-only replica"):
        store.commit(Commit(cursors={"at": "refused"}))
    store.commit(Commit(cursors={"at": "new"}))
    assert connect(new.url).cursors() == {"at": "new"}


def test_a_reader_leaves_an_old_primary_that_still_answers(endpoint, connect, monkeypatch):
    monkeypatch.setattr(redis_connections, "CONNECTION_LIFETIME", 0.2)
    store = connect("redis://primary.test")
    assert store.head() == Position()
    head = connect(endpoint[1].url).commit(Commit(changes=b"x"))
    endpoint.reverse()
    eventually(lambda: store.head() == head, 20)


def test_once_one_connection_has_reached_the_new_primary_none_reads_from_the_old(endpoint, connect):
    store = connect("redis://primary.test")
    store.commit(Commit(cursors={"at": "old"}))
    pool = store._connections._pool
    busy = pool.get_connection()
    endpoint.reverse()
    store.commit(Commit(cursors={"at": "new"}))
    pool.release(busy)
    assert store.cursors() == {"at": "new"}


def test_a_store_follows_sentinel_through_a_failover_and_past_a_dead_sentinel(stack, connect, tmp_path):
    servers = stack.enter_context(ReplicatedRedis(tmp_path))
    store = connect(f"redis+sentinel://{HOST}:{free_port()},{servers.sentinel.address}/{SERVICE}/3")
    head = store.commit(Commit(changes=b"before"))
    eventually(lambda: connect(f"{servers.replica.url}/3").head() == head)
    servers.fail_over()
    eventually(lambda: store.commit(Commit(changes=b"after")))
    assert [entry.changes for entry in connect(f"{servers.primary.url}/3").entries(0)] == [b"before", b"after"]


def test_sentinel_with_passwords_and_tls(stack, start, connect, program, tmp_path):
    key, certificate, port, sentinel_port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port(), free_port()
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}".split()
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = {"cert-file": certificate, "key-file": key, "ca-cert-file": certificate, "auth-clients": "no"}
    arguments = [word for name, value in tls.items() for word in (f"--tls-{name}", value)]
    start(*arguments, "--tls-port", str(port), "--requirepass", "s3cret@1")
    lines = [f"tls-{name} {value}" for name, value in (tls | {"port": sentinel_port, "replication": "yes"}).items()]
    lines += [f"sentinel auth-pass {SERVICE} s3cret@1", "requirepass s3cret-2"]
    stack.enter_context(Sentinel(tmp_path / "sentinel", port, lines))

    url = f"rediss+sentinel://:s3cret%401@{HOST}:{sentinel_port}/{SERVICE}"
    url += f"?sentinel_password=s3cret-2&ssl_ca_certs={certificate}"
    assert eventually(lambda: connect(url).commit(Commit(changes=b"x"))).number == 1
    for wrong in (url.replace("s3cret-2", "s3cret-3"), url.partition("&")[0], url.replace(f"/{SERVICE}?", "/other?")):
        with pytest.raises(Unavailable, match="no Sentinel at") as refusal:
            connect(wrong).head()
        assert "s3cret" not in str(refusal.value)
    with pytest.raises(StateError, match="refused the login"):
        connect(url.replace("%401", "")).head()


def test_a_sentinel_url_is_read_whole():
    address = parse_redis_url("redis+sentinel://ann:p%2Fw@one,[::1]:5/my%20site/2?sentinel_username=bo")
    assert (address.sentinels, address.service) == ([("one", 26379), ("::1", 5)], "my site")
    assert address.options == {"username": "ann", "password": "p/w", "db": 2, "ssl": False}
    assert address.sentinel_login == {"username": "bo", "password": None}


@pytest.mark.parametrize("rest", ["one:1", "one:1,/main", "one:port/main", "one:1/main/zero", "/main"])
def test_a_malformed_sentinel_url_is_refused_without_its_password(rest):
    with pytest.raises(InputError, match="SERVICE") as refusal:
        parse_redis_url(f"redis+sentinel://:s3cret@{rest}")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    "hiding", ["--rename-command INFO hidden", "--user default on nopass ~* +@all -info"], ids=["renamed", "denied"]
)
def test_a_redis_that_hides_its_eviction_policy_needs_it_declared(start, connect, hiding):
    server = start(*hiding.split())
    with pytest.raises(StateError, match=r"\?maxmemory_policy=noeviction"):
        connect(server.url).size()
    store = connect(f"{server.url}?maxmemory_policy=noeviction")
    assert store.size() == (0, None)
    store.compact(head := store.commit(Commit(changes=b"x")), b"snapshot")
    assert store.snapshot() == (head, b"snapshot")


def test_a_declared_policy_does_not_overrule_the_one_shown_and_config_is_not_needed(start, connect):
    server = start("--rename-command", "CONFIG", "hidden", "--maxmemory-policy", "allkeys-lru")
    with pytest.raises(StateError, match="allkeys-lru"):
        connect(f"{server.url}?maxmemory_policy=noeviction").size()


def test_a_redis_that_cannot_serve_says_what_is_needed(start, connect, monkeypatch):
    store = connect(start("--rename-command", "EVAL", "hidden").url)
    with pytest.raises(StateError, match=r"unknown command .EVAL.; freshrec needs it"):
        store.commit(Commit(cursors={"at": "1"}))
    monkeypatch.setattr(store, "_info", lambda: {"redis_version": "6.0.16"})
    with pytest.raises(StateError, match=r"6\.2 or later"):
        store.size()
    with pytest.raises(StateError, match="cluster mode"):
        connect(start("--cluster-enabled", "yes", "--cluster-port", str(free_port())).url).commit(
            Commit(cursors={"at": "1"})
        )


def test_a_full_redis_refuses_a_commit_whole_and_still_reads(start, connect):
    store = connect((server := start()).url)
    head = store.commit(Commit(rows={"recent": {"u": b"1"}}, changes=b"x"))
    with client_of(server) as client:
        client.config_set("maxmemory", 1)
    with pytest.raises(Unavailable, match="maxmemory"):
        store.commit(Commit(cursors={"at": "1"}, rows={"recent": {"u": None}}, changes=b"y"))
    assert (store.head(), store.cursors(), store.read(["recent", "notes"], ["u"])) == (head, {}, [[b"1"], [None]])


@pytest.mark.parametrize(("maxmemory", "first_kept"), [("0", 3), ("8mb", 5)])
def test_the_changelog_reaches_back_to_the_previous_snapshot_while_there_is_room(start, connect, maxmemory, first_kept):
    store = connect(start("--maxmemory", maxmemory).url)
    store.commit(Commit(rows={"recent": {str(n): bytes(100_000) for n in range(30)}}))
    positions = [store.commit(Commit(changes=b"x")) for _ in range(5)]
    for number in (2, 4, 3):
        store.compact(positions[number - 1], b"snapshot")
    assert (store.snapshot()[0].number, store.entries(0)[0].position.number) == (4, first_kept)
