"""Keys, origins, limits and overload."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, settings
from schemathesis import checks

from freshrec import InputError
from freshrec.core.config import load_settings, make_settings
from freshrec.serving.http import limits
from freshrec.serving.http.app import make_app
from freshrec.serving.http.server import Server
from freshrec.serving.http.spec import openapi
from tests.serving_support import KEYS, bearer, served
from tests.support import click, impression, item

SHOP = "https://shop.example"
OPEN = ["/healthz", "/readyz", "/", "/docs", "/docs/openapi.json"]


@pytest.fixture(scope="module")
def locked():
    with served(**KEYS, allowed_origins=[SHOP]) as site:
        yield site


@pytest.fixture(scope="module")
def keyless():
    with served(allowed_origins=[SHOP]) as site:
        yield site


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.example"])
def test_another_address_than_loopback_needs_a_key(host):
    with pytest.raises(InputError, match="needs a key"):
        Server(make_settings({"server": {"host": host}}))


def test_a_port_in_use_is_refused(keyless):
    with pytest.raises(InputError, match="cannot listen"):
        Server(make_settings({"server": {"port": httpx.URL(keyless.url).port}}))


@pytest.mark.parametrize(
    ("server", "error"),
    [
        ({"admin_keys": [""]}, "not empty"),
        ({"admin_keys": ["hunter2"], "read_keys": ["hunter2"]}, "its own key"),
        ({"allowed_origins": ["shop.example/"]}, "an origin such as"),
        ({"allowed_origins": ["*"]}, "needs keys"),
    ],
)
def test_unsafe_settings_are_refused(server, error):
    with pytest.raises(InputError, match=error) as caught:
        make_settings({"server": server})
    assert "hunter2" not in str(caught.value)


def test_keys_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("FRESHREC_SERVER_ADMIN_KEYS", "old,new")
    assert load_settings().server.admin_keys == ("old", "new")


def test_each_route_takes_just_the_scope_that_the_spec_names(locked):
    for path, operations in openapi()["paths"].items():
        for method, operation in operations.items():
            allowed = {
                scope
                for scope in ("admin", "read", "feedback", "metrics", "wrong")
                if locked.http.request(method, path, headers=bearer(scope)).status_code not in (401, 403)
            }
            if path not in OPEN:
                assert allowed == {"admin", *operation["security"][0]["key"]}, path
            assert locked.http.request(method, path).status_code == (200 if path in OPEN else 401), path


def test_the_spec_has_every_route_that_holds_data(locked):
    routes = {route.path_format for route in make_app(locked.service).routes if not route.path.startswith("/static/")}
    assert routes - set(openapi()["paths"]) == {"/", "/docs", "/docs/openapi.json", "/openapi.json"}


@pytest.mark.parametrize(
    "event",
    [
        item("moon", hidden=True),
        {"type": "delete_item", "item": "moon"},
        {"type": "delete_user", "user": "ann"},
        {"type": "merge", "user": "mallory", "from": "ann"},
        {"type": "user", "user": "ann", "fields": {"country": "PT"}},
    ],
    ids=lambda event: event["type"],
)
def test_a_feedback_key_sends_nothing_but_feedback(locked, event):
    before = locked.runtime.scorer.models.counters.copy()
    response = locked.http.post("/v1/events", json=[click("mallory", "moon"), event], headers=bearer("feedback"))
    assert response.status_code == 403
    assert locked.runtime.scorer.models.counters == before


def test_a_beacon_carries_a_feedback_key_in_its_url(locked):
    def beacon(scope, origin=SHOP):
        body = json.dumps([impression("eve", ["moon"]), click("eve", "moon")])
        headers = {"Origin": origin, "Content-Type": "text/plain;charset=UTF-8"}
        return locked.http.post(f"/v1/events?key=the-{scope}-key", content=body, headers=headers)

    assert beacon("feedback").json()["accepted"] == 2
    assert beacon("feedback").headers["access-control-allow-origin"] == SHOP
    assert beacon("admin").status_code == beacon("feedback", "https://other.example").status_code == 403


def test_only_a_listed_origin_passes_the_preflight(locked):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    for path in ("/v1/events", "/v1/recommend"):
        for origin, granted in [(SHOP, SHOP), ("https://other.example", None)]:
            response = locked.http.options(path, headers={"Origin": origin, **asked})
            assert response.headers.get("access-control-allow-origin") == granted


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1", "Host": "localhost:2"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.example", "Origin": "http://127.0.0.1.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Origin": SHOP, "Sec-Fetch-Site": "cross-site"}, 200),
        ({"Host": "[::1]:2", "Origin": "http://[::1]:2"}, 200),
        ({"Host": "localhost:2"}, 200),
    ],
)
def test_another_site_cannot_use_a_server_without_keys(keyless, headers, status):
    assert keyless.http.post("/v1/events", json=click("eve", "moon"), headers=headers).status_code == status
    for path in ("/v1/user?user=ann", "/v1/recommend", "/v1/status", "/metrics"):
        assert keyless.http.get(path, headers=headers).status_code == status


def first_line(site, request):
    with socket.create_connection(("127.0.0.1", httpx.URL(site.url).port), timeout=60) as connection:
        connection.sendall(request)
        return connection.makefile("rb").readline()


@pytest.mark.parametrize("path", [b"/v1/events", b"/v1/rank"])
def test_too_large_a_body_is_refused_before_it_is_sent(keyless, path):
    request = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (path, (16 << 20) + 1)
    assert b" 413 " in first_line(keyless, request)


def test_a_body_of_no_stated_size_is_cut_off(keyless, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", 10)
    assert keyless.http.post("/v1/events", content=iter([b" " * 8] * 2)).status_code == 413


def test_a_body_that_never_ends_is_given_up(keyless, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    assert b" 408 " in first_line(keyless, b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")


def test_half_a_body_is_not_taken(keyless):
    line = json.dumps(click("cut-off", "moon")).encode() + b"\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(keyless.url).port), timeout=60) as connection:
        connection.sendall(b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n" + line)
        connection.shutdown(socket.SHUT_WR)
        assert b" 200 " not in connection.makefile("rb").read()
    assert keyless.http.post("/v1/events", json=click("eve", "moon")).status_code == 200
    assert keyless.http.get("/v1/user?user=cut-off").status_code == 404


@pytest.mark.parametrize(
    ("path", "body", "status", "error"),
    [
        ("events", "[" + "1," * 100_000 + "1]", 413, "more than 100000 events"),
        ("events", "x\n" * 1_000_001, 413, "1000000 lines"),
        ("events", "[" * 100_000, 422, "nested too deeply"),
        ("events", json.dumps(impression("u", list(range(1001)))), 422, "the limit is 1000"),
        ("events", json.dumps(item("a", **{f"f{n}": 1 for n in range(201)})), 422, "the limit is 200"),
        ("rank", json.dumps({"items": list(range(1001))}), 400, "the limit is 1000"),
        ("rank", '{"a":' * 100_000, 400, "nested too deeply"),
        ("rank", "[]", 400, "must be a JSON object"),
    ],
    ids=range(8),
)
def test_stated_limits(keyless, path, body, status, error):
    response = keyless.http.post(f"/v1/{path}", content=body)
    assert (response.status_code, error in response.text) == (status, True)


@pytest.mark.parametrize(("method", "path"), [("POST", "/v1/events"), ("GET", "/v1/recommend")])
def test_overload_is_refused_while_the_rest_is_answered(method, path):
    with served(writes_in_flight=2, queries_in_flight=2) as site, ThreadPoolExecutor(5) as threads:
        with site.runtime.lock:
            calls = [threads.submit(site.http.request, method, path, json=click(n, "moon")) for n in range(5)]
            ended = as_completed(calls, timeout=60)
            refused = [next(ended).result() for _ in range(3)]
            assert {(each.status_code, each.headers["retry-after"]) for each in refused} == {(429, "1")}
            assert site.http.get("/healthz").status_code == 200
        assert [call.result().status_code for call in ended] == [200, 200]
        assert site.http.request(method, path, json=click("bo", "moon")).status_code == 200


def test_stopping_waits_for_a_write_in_flight(monkeypatch):
    arrived, stopping = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as threads:
        with served() as site:
            ingest = site.runtime.ingest
            monkeypatch.setattr(
                site.runtime, "ingest", lambda *given: arrived.set() or (stopping.wait() and ingest(*given))
            )
            call = threads.submit(httpx.post, f"{site.url}/v1/events", json=click("eve", "moon"), timeout=60)
            arrived.wait()
            threading.Timer(0.2, stopping.set).start()
        assert call.result().json()["accepted"] == 1


schema = schemathesis.openapi.from_dict(openapi())
schema.config.phases.coverage.enabled = False


@schema.parametrize()
@settings(max_examples=10, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck))
def test_the_server_keeps_to_its_spec(locked, case):
    wanted = "not_a_server_error status_code_conformance content_type_conformance response_schema_conformance"
    checks.load_all_checks()
    response = case.call(base_url=locked.url, headers=bearer("admin"))
    case.validate_response(response, checks=checks.CHECKS.get_by_names(wanted.split()))
    assert response.status_code < 500


@pytest.mark.parametrize("scope", ["wrong", "read"])
def test_a_refusal_that_leaves_the_body_unread_closes_the_connection(locked, scope):
    refused = locked.http.post("/v1/events", json=click("eve", "moon"), headers=bearer(scope))
    assert refused.headers["connection"] == "close"
