"""The module for web pages and the example shop, in Chromium, on pages of another origin than the server's."""

import re
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import httpx
import jwt
import pytest
from playwright.sync_api import expect, sync_playwright

from freshrec.serving.http.tokens import signing_key
from tests.serving_support import KEYS, bearer, freshrec, served
from tests.support import click, item

SECRET = "s" * 32
USER = "zoë <&> ???"
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
EVENTS = [
    *(item(f"b{n}", title=f"Book {n}", url="next.html", category="ab"[n % 2], price=n) for n in range(16)),
    item("odd", title=MARKUP, url="next.html", category=MARKUP),
    *(click(f"u{user}", f"b{n}") for user in range(6) for n in range(user % 2, 16, 2)),
    *(click(f"fan{user}", "odd") for user in range(20)),
]
SETTINGS = {"scenarios": {"home": {"n": 6}}, "experiments": {"front": {"home": 1}}}
# Rows are 300 px high in a window of 720 px, so two are visible, and less than half of the third.
LIST = """async ([url, options]) => {
  const { Freshrec } = await import(`${url}/static/freshrec.js`);
  const token = () => fetch("token", { method: "POST" }).then((response) => response.text());
  window.errors = [];
  const onError = (error) => errors.push(error.message);
  window.recs = new Freshrec({ token: options.key ? undefined : token, onError, ...options });
  window.list = await recs.list("recommend", { scenario: "front" });
  for (const entry of list.items) {
    const link = Object.assign(document.createElement("a"), { href: "next.html", id: `at${entry.position}` });
    link.style = "display: block; height: 300px";
    document.body.append(link);
    recs.track(link, entry);
  }
  return list;
}"""
expect.set_options(timeout=60_000)
embedded_and_scaled = pytest.mark.parametrize("shop", ["embedded", "scaled"], indirect=True)


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_page(viewport={"width": 1280, "height": 720}) as opened:
        opened.on("pageerror", faults.append)
        yield opened
    assert faults == []


@pytest.fixture
def shop(request, tmp_path, monkeypatch):
    """A shop's server, which serves `folder` and signs tokens, and a freshrec server that records what it takes."""
    cluster = request.getfixturevalue("cluster") if getattr(request, "param", "") == "scaled" else None
    shop = SimpleNamespace(folder=tmp_path, user=USER, lifetimes=[], tokens=0, events=[])

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            claims = {"sub": shop.user, "exp": time.time() + (shop.lifetimes.pop(0) if shop.lifetimes else 900)}
            shop.tokens += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(jwt.encode(claims, signing_key(SECRET), "HS256").encode())

        def do_GET(self):
            return self.do_POST() if self.path.endswith("token") else super().do_GET()

    (tmp_path / "index.html").write_text('<!doctype html><body style="margin: 0">')
    (tmp_path / "next.html").write_text("<!doctype html><title>next</title>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        shop.url = f"http://127.0.0.1:{server.server_port}"
        keys = KEYS | {"page_keys": ["the-page-key", "both"], "feedback_keys": ["both"], "token_secrets": [SECRET]}
        fields = ["title", "url", "category", "price"]
        keys |= {"allowed_origins": [shop.url], "page_fields": fields}
        with served(EVENTS, settings=SETTINGS, cluster=cluster, **keys) as shop.site:
            ingest = shop.site.runtime.ingest

            def record(intake, source):
                receipt = ingest(intake, source)
                shop.events += intake.events
                return receipt

            monkeypatch.setattr(shop.site.runtime, "ingest", record)
            yield shop
        server.shutdown()


def open_list(page, shop, **options):
    page.goto(shop.url)
    return page.evaluate(LIST, [shop.site.url, {"visibleMs": 50} | options])


def until(page, condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(20)


def shown(shop):
    impressions = [event for event in shop.events if event.type == "impression"]
    return sorted(pair for event in impressions for pair in enumerate(event.items, event.position))


def entries(result, *positions):
    return [(position, result["items"][position]["item"]) for position in positions]


def settle(page):
    """Lets several of the module's timers pass, and waits for all that it has sent."""
    page.evaluate("new Promise((done) => setTimeout(done, 400)).then(() => recs.list('trending'))")


def test_only_visible_items_are_reported_and_each_once(page, shop):
    result = open_list(page, shop)
    until(page, lambda: len(shown(shop)) >= 2)
    settle(page)
    assert shown(shop) == entries(result, 0, 1)
    page.evaluate("scrollTo(0, 1200)")
    until(page, lambda: len(shown(shop)) >= 4)
    page.evaluate("scrollTo(0, 0)")
    settle(page)
    assert shown(shop) == entries(result, 0, 1, 4, 5)
    sources = {(event.user, event.request, event.scenario, event.variant) for event in shop.events}
    assert sources == {(USER, result["request"], "front", "home")}


def test_items_that_are_scrolled_past_or_hidden_by_a_style_are_not_reported(page, shop):
    page.clock.install()
    result = open_list(page, shop, visibleMs=600_000)
    page.evaluate("at4.style.visibility = 'hidden'; scrollTo(0, 1200)")
    page.wait_for_function("new Promise((done) => new IntersectionObserver(done).observe(at5)).then(() => true)")
    page.clock.fast_forward(601_000)
    until(page, lambda: shown(shop))
    settle(page)
    assert shown(shop) == entries(result, 5)


def test_an_item_taller_than_the_window_is_reported(page, shop):
    page.set_viewport_size({"width": 400, "height": 100})
    result = open_list(page, shop)
    until(page, lambda: shown(shop))
    assert shown(shop) == entries(result, 0)


def test_a_hidden_tab_reports_nothing_until_it_is_shown(page, shop):
    # Headless Chromium has no background tabs, so the page's visibility is set by hand.
    page.add_init_script("window.away = true; Object.defineProperty(document, 'hidden', { get: () => away })")
    result = open_list(page, shop)
    settle(page)
    assert shown(shop) == []
    page.evaluate("away = false; document.dispatchEvent(new Event('visibilitychange'))")
    until(page, lambda: len(shown(shop)) >= 2)
    assert shown(shop) == entries(result, 0, 1)


@embedded_and_scaled
def test_a_click_that_leaves_the_page_arrives_with_its_impression(page, shop, monkeypatch):
    result, left = open_list(page, shop, visibleMs=600_000), threading.Event()
    check = shop.site.service.access.check
    monkeypatch.setattr(shop.site.service.access, "check", lambda *given: left.wait(60) and check(*given))
    page.click("#at1")
    expect(page).to_have_title("next")
    left.set()
    until(page, lambda: shop.events)
    assert shown(shop) == entries(result, 1)
    assert [(event.type, event.request) for event in shop.events] == [
        ("impression", result["request"]),
        ("click", result["request"]),
    ]
    shop.site.settle()
    [row] = shop.site.http.get("/v1/variants", headers=bearer("admin")).json()["variants"]
    assert (row["experiment"], row["variant"], row["impressions"], row["clicks"]) == ("front", "home", 1, 1)


def test_a_middle_click_counts_and_a_right_click_does_not(page, shop):
    result = open_list(page, shop)
    page.click("#at0", button="right")
    page.click("#at1", button="middle")
    settle(page)
    assert [(1, event.item) for event in shop.events if event.type == "click"] == entries(result, 1)


def test_nothing_is_reported_after_closing(page, shop):
    open_list(page, shop, visibleMs=600_000)
    page.evaluate("recs.close()")
    page.click("#at1", button="middle")
    settle(page)
    assert shop.events == []


def test_an_expired_token_is_renewed_once(page, shop):
    shop.lifetimes = [-5]
    assert len(open_list(page, shop)["items"]) == 6
    assert page.evaluate("recs.send('cart', 'b1')") is True
    assert (shop.tokens, page.evaluate("errors")) == (2, [])


def test_a_token_is_renewed_before_it_expires(page, shop):
    page.clock.install()
    open_list(page, shop)
    assert shop.tokens == 1
    page.clock.fast_forward(700_000)
    until(page, lambda: shop.tokens == 2)


def test_tokens_that_stay_invalid_end_in_an_error(page, shop):
    shop.lifetimes = [-5] * 9
    with pytest.raises(Exception, match="expired"):
        open_list(page, shop)
    assert shop.tokens == 2


def test_an_event_is_not_retried_as_another_user(page, shop):
    open_list(page, shop, visibleMs=600_000)
    shop.lifetimes = [-5]
    page.evaluate("window.other = new recs.constructor({ token: () => fetch('token').then((r) => r.text()) }); 0")
    until(page, lambda: shop.tokens == 2)
    shop.user = "the next customer"
    assert page.evaluate("other.send('click', 'b1')") is False
    assert (shop.tokens, shop.events) == (3, [])


@pytest.mark.parametrize(
    ("options", "users"), [({"key": "the-page-key"}, set()), ({"key": "both", "user": "v"}, {"v"})]
)
def test_a_page_key_fetches_lists_and_reports_only_if_it_is_a_feedback_key_too(page, shop, options, users):
    assert len(open_list(page, shop, **options)["items"]) == 6
    assert page.evaluate("recs.send('click', list.items[0])") is bool(users)
    assert ({event.user for event in shop.events}, page.evaluate("errors")) == (users, [])


def test_a_read_key_in_a_page_is_refused(page, shop):
    with pytest.raises(Exception, match="a page needs a page key or a user token"):
        open_list(page, shop, key="the-read-key")


@embedded_and_scaled
def test_the_page_in_the_manual_works(page, shop):
    manual = (Path(__file__).parents[3] / "docs" / "browser.md").read_text()
    html = re.search(r"```html\n(.*?)```", manual, re.S)[1]
    (shop.folder / "index.html").write_text(html.replace("https://recs.shop.example", shop.site.url))
    page.goto(shop.url)
    page.get_by_role("link", name=MARKUP).click()
    expect(page).to_have_title("next")
    until(page, lambda: any(event.type == "click" and event.item == "odd" for event in shop.events))


def listed(page, name):
    return page.locator(f"#{name} li").evaluate_all("(cards) => cards.map((card) => card.dataset.item)")


def test_the_example_shop_works_on_another_origin_and_keeps_text_as_text(page, shop):
    shutil.copytree(files("freshrec.serving") / "browser" / "shop", shop.folder, dirs_exist_ok=True)
    script = shop.folder / "shop.js"
    script.write_text(script.read_text().replace("../static/", f"{shop.site.url}/static/"))
    page.goto(shop.url)
    page.locator("#for-you [data-item=odd] .cover").click()
    expect(page.locator("#status")).to_contain_text(MARKUP)
    assert (page.title(), page.locator("img").count()) == ("Example bookshop", 0)
    first = listed(page, "for-you")[0]
    page.locator("#for-you .cart").first.click()
    expect(page.locator("#status")).to_contain_text("in your cart")
    assert {int(name[1:]) % 2 for name in listed(page, "for-you")} == {int(first[1:]) % 2}
    assert [(event.type, event.item) for event in shop.events if event.item] == [("click", "odd"), ("cart", first)]


@contextmanager
def demo(*arguments):
    """Gives the addresses that the demo prints."""
    with subprocess.Popen(freshrec("demo", "--port", 0, *arguments), stdout=subprocess.PIPE, text=True) as process:
        try:
            links = (line.split()[-1] for line in process.stdout if line.startswith(("Dashboard:", "Example shop:")))
            yield next(links), next(links)
        finally:
            process.kill()


@pytest.mark.slow
def test_the_demo_links_to_a_shop_whose_lists_follow_clicks(page):
    with demo() as (dashboard, _):
        page.goto(dashboard)
        page.get_by_role("link", name="Example shop").click()
        expect(page.locator("#for-you li")).to_have_count(6)
        before = listed(page, "for-you")
        page.locator("#for-you .cover").last.click()
        expect(page.locator("#similar li")).to_have_count(6)
        assert before[-1] not in listed(page, "for-you")
        page.reload()
        expect(page.locator("#status")).to_contain_text("Welcome back")
        page.get_by_role("button", name="Start as a new customer").click()
        expect(page.locator("#status")).to_contain_text("You are new here")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.slow
def test_a_demo_with_a_key_gives_tokens_only_at_the_address_that_it_prints(other_processes):
    with demo("--key", "k") as (dashboard, shop), httpx.Client(timeout=60) as http:
        assert http.post(f"{dashboard}/shop/token").status_code == 404
        token = http.post(f"{shop}/token", headers={"Cookie": "freshrec-shopper=u1"}).text
        assert jwt.decode(token, options={"verify_signature": False})["sub"].startswith("shopper-")
        headers = {"Authorization": f"Bearer {token}"}
        statuses = [http.get(f"{dashboard}/v1/{path}", headers=headers).status_code for path in ("trending", "status")]
        assert statuses == [200, 403]
