"""A browser, and a server with the console that is embedded or runs on Kafka and Redis."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from freshrec.core.settings import Settings
from freshrec.serving.answers import Answers
from freshrec.serving.http.server import Server
from freshrec.serving.warming import warm_up
from tests.serving_support import SITE

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def compiled_kernels(chromium):
    """The console gives up on a request sooner than a busy machine compiles them."""
    warm_up(Settings())


@pytest.fixture(scope="module")
def browser(chromium, compiled_kernels):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, a breach of the content security policy, or a request to another host."""
    faults = []
    with browser.new_page() as opened:
        opened.set_default_timeout(60_000)
        opened.on("pageerror", faults.append)
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        opened.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield opened
    assert faults == []


@pytest.fixture
def open_console(open_site):
    """As `open_site`, and the site has the `url` of a server."""

    def opened(events=SITE, **tree):
        site = open_site(server={"port": 0}, **tree)
        site.ingest(events)
        server = stack.enter_context(Server(site.runtime.settings))
        server.service.open(Answers(site.runtime))
        site.url, site.editor = server.url, server.service.answers.editor
        return site

    with ExitStack() as stack:
        yield opened
