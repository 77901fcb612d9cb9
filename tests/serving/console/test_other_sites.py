"""Other sites' pages, in Chromium."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.serving_support import KEYS, bearer, served
from tests.support import click


@contextmanager
def another_site(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def beacon(page, url):
    with page.expect_response(url) as sent:
        page.evaluate("([url, event]) => navigator.sendBeacon(url, JSON.stringify(event))", [url, click("eve", "moon")])
    return sent.value.status


READ = "([url, headers]) => fetch(url, {headers}).then((answer) => answer.status, () => 'blocked')"


def test_a_listed_site_sends_a_beacon_and_reads_a_list(page, tmp_path):
    with another_site(tmp_path) as origin, served(**KEYS, page_keys=["the-page-key"], allowed_origins=[origin]) as site:
        page.goto(origin)
        assert beacon(page, f"{site.url}/v1/events?key=the-feedback-key") == 200
        assert page.evaluate(READ, [f"{site.url}/v1/trending", bearer("page")]) == 200
        assert page.evaluate(READ, [f"{site.url}/v1/recommend?user=eve", bearer("read")]) == 403


def test_another_site_can_neither_write_to_nor_read_from_a_keyless_server(page, tmp_path):
    with another_site(tmp_path) as origin, served() as site:
        page.goto(origin)
        write = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).catch(String)"
        page.evaluate(write, [f"{site.url}/v1/events", json.dumps(click("eve", "moon"))])
        assert page.evaluate(READ, [f"{site.url}/v1/user?user=ann", {}]) == "blocked"
        assert site.http.get("/v1/user?user=eve").status_code == 404
        assert 'freshrec_http_refusals_total{status="403"} 2.0' in site.http.get("/metrics").text
