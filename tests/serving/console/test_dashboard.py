"""The dashboard, and other sites' pages, in Chromium."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from freshrec import Unavailable
from freshrec.online_models.changes import Outcomes
from tests.plugin_support import Broken, Drop, Picks, table
from tests.serving_support import KEYS, SITE, bearer, served
from tests.support import click, impression, item

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, or on a request that leaves this machine."""
    faults = []
    with browser.new_page() as opened:
        opened.on("pageerror", faults.append)
        opened.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield opened
    assert faults == []


def look_up(page, what, name):
    page.select_option("#what", what)
    page.fill("#name", name)
    page.get_by_role("button", name="Find").click()


def test_a_click_in_the_playground_changes_the_list(page):
    with served() as site:
        page.goto(site.url)
        expect(page.locator(".offer")).to_have_count(4)
        page.locator("[data-item=moon]").click()
        expect(page.locator("#took")).to_contain_text("s from the click to this list")
        expect(page.locator(".offer")).to_have_count(3)
        expect(page.locator("[data-item='a,b']")).to_contain_text("because of “The moon”")
        assert site.http.get("/v1/item?item=moon").json()["counts"] == {"click": 3}
        page.get_by_role("button", name="Start again").click()
        expect(page.locator(".offer")).to_have_count(4)


def test_panels_follow_the_server_from_empty(page):
    with served([]) as site:
        page.goto(site.url)
        expect(page.locator("#offers")).to_contain_text("nothing to recommend yet")
        shown = impression("bo", ["moon", "a,b"], request="r", variant="new-look")
        site.http.post("/v1/events", json=[*SITE, shown, click("bo", "moon", request="r"), {"type": "click"}])
        site.runtime.scorer.models.apply(Outcomes("example", [0.5, 0.25], [True, False]))
        said = {"ranker": "ftrl", "age_seconds": 300, "scores": {"auc": 0.71234}}
        site.runtime.scorer.models.attachments["example"] = SimpleNamespace(status=lambda: said)
        for panel, text in {
            "#state": "live",
            "#tiles": "50.0%",
            "#traffic": "impression",
            "#channels": "Click rate",
            "#variants": "new-look",
            "#quality": "example0.491",
            "#rejections": "user: is missing",
            "#usage": "Items42M",
            "#attachments": "rankerftrlage_seconds5 minscoresauc0.712",
            "#offers": "Tide tables",
        }.items():
            expect(page.locator(panel)).to_contain_text(text)
    expect(page.locator("#state")).to_have_text("the server does not answer")


def test_each_experiment_has_its_table_and_its_warning(page):
    experiments = {"home": {"plain": 1, "new": 1}, "cart": {"plain": 1, "new": 1}}
    events = [impression(n, ["moon"], scenario="home", variant=("plain", "new")[n % 2]) for n in range(60)]
    events += [impression(n, ["moon"], scenario="cart", variant="plain") for n in range(60)]
    with served(events, settings={"scenarios": {"plain": {}, "new": {}}, "experiments": experiments}) as site:
        page.goto(site.url)
        home, cart = (page.locator(".experiment", has_text=name) for name in experiments)
        expect(cart).to_contain_text(
            "Sample ratio mismatch. Users are not split as configured (plain 50.0%, new 50.0%)"
        )
        expect(cart.locator("tr", has_text="baseline")).to_contain_text("plain60")
        expect(home.locator("tr", has_text="baseline")).to_contain_text("plain30")
        expect(home).not_to_contain_text("mismatch")
        metrics = site.http.get("/metrics").text
        assert 'mismatch{experiment="cart"} 1' in metrics and 'mismatch{experiment="home"} 0' in metrics


def test_looking_up_a_user_and_following_a_link_to_an_item(page, monkeypatch):
    with served() as site:
        page.goto(site.url)
        found = page.locator("#found")
        look_up(page, "user", "bo")
        expect(found).to_contain_text("categorysea 1")
        expect(found.locator("tr", has_text="The moon")).to_contain_text("Tide tables")
        found.get_by_role("button", name="The moon").click()
        expect(found).to_contain_text("Lifetime countsclick2")
        look_up(page, "item", "none")
        expect(found).to_contain_text("'none' is unknown")

        def down(_):
            raise Unavailable("the store is down")

        monkeypatch.setattr(site.runtime, "stored_user", down)
        look_up(page, "user", "bo")
        expect(found).to_contain_text("the store is down")


def test_text_from_users_stays_text(page):
    events = [
        item(MARKUP, title=MARKUP, category=MARKUP, **{MARKUP: [MARKUP]}),
        {"type": "user", "user": MARKUP, "fields": {MARKUP: MARKUP}},
        impression(MARKUP, [MARKUP], scenario=MARKUP, variant=MARKUP),
        click(MARKUP, MARKUP),
    ]
    with served(events) as site:
        site.http.post("/v1/events", json={"type": MARKUP})
        page.goto(site.url)
        look_up(page, "user", MARKUP)
        for panel in ("#offers", "#variants", "#rejections", "#found"):
            expect(page.locator(panel)).to_contain_text(MARKUP)
        assert (page.title(), page.locator("main img").count()) == ("freshrec", 0)


def test_it_shows_nothing_without_an_admin_key(page):
    with served(**KEYS) as site:
        page.goto(site.url)
        page.fill("#key", "the-read-key")
        page.keyboard.press("Enter")
        expect(page.locator("#login")).to_contain_text("lacks the admin scope")
        expect(page.locator("main")).to_be_hidden()
        page.fill("#key", "the-admin-key")
        page.keyboard.press("Enter")
        expect(page.locator(".offer")).to_have_count(4)


def test_the_reference_lists_the_routes(page):
    with served() as site:
        page.goto(f"{site.url}/docs")
        expect(page.locator("details", has_text="POST/v1/rank")).to_contain_text(
            "itemslist of string or objectrequired"
        )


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


def test_plugins_are_listed_with_their_failures(page):
    with served(settings={"plugins": table(Picks, items=["moon"]) | table(Drop) | table(Broken)}) as site:
        page.goto(site.url)
        expect(page.locator("[data-item=moon]")).to_contain_text("picks")
        expect(page.locator("#channels")).to_contain_text("picks")
        expect(page.locator("#plugins tr", has_text="picks")).to_contain_text("channel")
        expect(page.locator("#plugins tr", has_text="drop").locator(".good")).to_have_text("0")
        expect(page.locator("#plugins tr", has_text="broken").locator(".bad")).to_be_visible()
    with served() as site:
        page.goto(site.url)
        expect(page.locator("#usage")).to_contain_text("Items")
        expect(page.get_by_role("heading", name="Plug-ins")).to_be_hidden()
