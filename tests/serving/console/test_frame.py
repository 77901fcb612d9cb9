"""The console as a whole: its key, addresses, keyboard, phone width and safety."""

import pytest
from playwright.sync_api import expect

from tests.serving_support import KEYS, SITE, served
from tests.support import click, impression, item

MARKUP = '<img src=x onerror="document.title=1"><b>bold'
LONG = "x" * 200


def test_a_wrong_key_is_named_and_keeps_the_focus(page):
    with served(**KEYS) as site:
        page.goto(f"{site.url}/#/item?id=moon")
        key = page.get_by_label("Admin key")
        for text, reason in (
            ("wrong", "does not know that key"),
            ("the-read-key", "not an admin key"),
            ("clé", "know"),
        ):
            expect(key).to_be_focused()
            page.keyboard.type(text)  # it replaces the last try, which is selected
            page.keyboard.press("Enter")
            expect(page.locator("#login-reason")).to_contain_text(reason)
            expect(page.locator("main")).to_be_hidden()
        page.keyboard.type("the-admin-key\n")
        expect(page.get_by_role("heading", level=1)).to_have_text("The moon")


def test_the_page_says_when_its_figures_are_old_and_recovers(page):
    with served() as site:
        page.goto(site.url)
        expect(page.locator("#state")).to_have_text("live")
        page.route("**/v1/status", lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"))
        expect(page.locator("#stale")).to_contain_text("status 502. The figures on this page are old")
        page.unroute("**/v1/status")
        expect(page.locator("#stale")).to_be_hidden()
    expect(page.locator("#stale")).to_contain_text("The server does not answer. The figures on this page are old")
    expect(page.locator("main")).to_have_class("stale")


def test_it_works_by_keyboard_alone(page):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("(element) => element === document.activeElement"):
                return page.keyboard.press("Enter")
        raise AssertionError("Tab does not reach it")

    with served() as site:
        page.goto(site.url)
        tab_to(page.get_by_role("link", name="Last day"))
        expect(page.locator("#totals")).to_contain_text("last day")
        expect(page.get_by_role("link", name="Last day")).to_be_focused()
        tab_to(page.get_by_role("link", name="Look up"))
        expect(page.locator("#search")).to_be_focused()
        page.keyboard.type("tide\n")
        tab_to(page.get_by_role("link", name="Tide tables"))
        expect(page.get_by_role("heading", level=1)).to_have_text("Tide tables")
        expect(page.locator("main")).to_be_focused()
        tab_to(page.get_by_role("link", name="Playground"))
        tab_to(page.locator(".offer").first)
        expect(page.locator(".offer")).to_have_count(3)
        expect(page.locator(".offer").first).to_be_focused()


def pages_that_show(text):
    """Events and settings that put the text everywhere, and each address that then shows it."""
    events = [
        item(text, title=text, category=text, **{text[:60]: [text]}),
        item("other", category=text),
        {"type": "user", "user": text, "fields": {"note": text}},
        impression(text, [text], scenario=f"{text}!", variant=text),
        click(text, text),
    ]
    rules = {"filter": {"category": text}, "pins": [{"item": text}], "boosts": [{"filter": {"a": text}, "factor": 2}]}
    settings = {"scenarios": {text: rules, "b": {}}, "experiments": {f"{text}!": {text: 1, "b": 1}}}
    paths = ["?by=scenario", "scenarios", "experiments", "playground", "checks", f"lookup?q={text}", f"item?id={text}"]
    return events, settings, [*paths, f"scenario?name={text}", f"user?id={text}&why={text}"]


@pytest.mark.parametrize("text", [MARKUP, LONG], ids=["markup", "long"])
def test_users_text_stays_text_and_every_page_fits_a_phone(page, text):
    events, settings, paths = pages_that_show(text)
    page.set_viewport_size({"width": 360, "height": 700})
    with served(events, settings=settings) as site:
        site.http.post("/v1/events", json={"type": text})
        for path in paths:
            page.goto("about:blank")
            page.goto(f"{site.url}/#/{path}")
            expect(page.locator("main")).to_contain_text(text[:30])
            page.wait_for_function("() => !document.querySelector('[aria-busy]')")
            assert (page.title()[-8:], page.locator("main img").count()) == ("freshrec", 0)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_a_bad_address_gets_a_message(page):
    with served(SITE) as site:
        for path, message in {
            "nowhere": "No such page",
            "constructor?": "No such page",
            "item?id=none": "This item is unknown",
            "user?id=bo&scenario=none": "no scenario named “none”",
            "user": "user: ",
            "scenario": "needs a name",
        }.items():
            page.goto(f"{site.url}/#/{path}")
            expect(page.locator("main")).to_contain_text(message)
