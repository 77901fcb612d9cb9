"""The console's pages that watch a server: the overview, the checks, the system and the playground."""

import re
import subprocess
from types import SimpleNamespace

from playwright.sync_api import expect

from freshrec.online_models.changes import Outcomes
from tests.plugin_support import Broken, Drop, Picks, table
from tests.serving_support import SITE, served
from tests.support import click, impression


def visit(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def test_an_empty_server_counts_no_queries_and_gives_a_command_that_works(page, program):
    program("curl")
    with served([]) as site:
        page.goto(f"{site.url}/#/playground")
        expect(page.locator("#offers")).to_contain_text("nothing to recommend yet")
        visit(page, "Overview")
        subprocess.run(page.locator("#first-step code").inner_text(), shell=True, check=True, capture_output=True)
        expect(page.locator("#first-step")).to_be_hidden()
        expect(page.locator("#tiles")).to_contain_text("1 in all")
        page.goto(f"{site.url}/#/user?id=ann&why=tides")
        expect(page.locator("#reason")).to_contain_text("Not in the list")
        assert site.http.get("/v1/status").json()["served"]["lists"] == {}


def test_the_plots_and_totals_follow_the_span_and_the_split(page, open_console):
    site = open_console()
    site.ingest(
        [
            impression("eve", ["moon", "tides"], request="r", scenario="home"),
            impression("al", ["moon"], scenario="cart"),
        ],
        [click("eve", "moon", request="r")],
        [click("eve", "moon", type="purchase", value=12.5, request="r")],
    )
    page.goto(site.url)
    totals, rate = page.locator("#totals"), page.get_by_role("group", name="Plot of click rate")
    expect(totals.locator("td")).to_have_text(["Whole site", "3", "1", "33.3%", "1", "12.5"])
    expect(page.get_by_role("group", name="Plot of events and queries").locator("canvas")).to_be_visible()
    page.get_by_role("link", name="Last month").click()
    expect(totals).to_contain_text("last month")
    page.get_by_role("link", name="By scenario").click()
    expect(totals.locator("tr", has_text="home").locator("td")).to_have_text(["home", "2", "1", "50.0%", "1", "12.5"])
    expect(rate.locator(".u-label")).to_contain_text(["cart", "home"])
    expect(page).to_have_url(re.compile(r"\?span=month&by=scenario$"))
    page.go_back()
    expect(rate.locator(".u-label")).to_contain_text(["click rate"])


def test_the_checks_say_what_to_do(page, open_console):
    site = open_console()
    page.goto(site.url)
    page.get_by_role("link", name="See what to do").click()
    impressions = page.locator(".finding", has=page.get_by_role("heading", name="Impressions"))
    expect(impressions).to_contain_text(re.compile("Needs attention.*What to do: Send an impression event"))
    site.ingest([impression("eve", ["moon"], request="r")], [click("eve", "moon", request="r")])
    expect(impressions).to_contain_text("Fine")


def test_each_kind_of_rejection_has_its_count_its_reason_and_its_event(page):
    with served() as site:
        site.http.post("/v1/events", json=[{"type": "clik", "user": "ann"}, *[{"type": "click", "item": "moon"}] * 30])
        page.goto(f"{site.url}/#/checks")
        kinds = page.locator("#rejections .finding")
        expect(kinds.locator(".pill")).to_have_text(["30 events", "1 event"])
        expect(kinds.first).to_contain_text('user: is missing{"type":"click","item":"moon"}')
        expect(kinds.last).to_contain_text('{"type":"clik","user":"ann"}')


def test_panels_follow_the_server(page):
    with served([]) as site:
        page.goto(site.url)
        expect(page.locator("#channels")).to_contain_text("Send impressions")
        site.http.post("/v1/events", json=[*SITE, impression("bo", ["moon", "a,b"], request="r")])
        site.http.post("/v1/events", json=click("bo", "moon", request="r"))
        expect(page.locator("#tiles")).to_contain_text("50.0%")
        expect(page.locator("#traffic")).to_contain_text("queries")
        expect(page.locator("#channels")).to_contain_text("Click rate")
        visit(page, "System")
        site.runtime.scorer.models.apply(Outcomes("example", [0.5, 0.25], [True, False]))
        said = {"ranker": "ftrl", "age_seconds": 300, "scores": {"auc": 0.71234}}
        site.runtime.scorer.models.attachments["example"] = SimpleNamespace(status=lambda: said)
        expect(page.locator("#quality")).to_contain_text("example0.491")
        expect(page.locator("#usage")).to_contain_text("Items42M")
        expect(page.locator("#attachments")).to_contain_text("rankerftrlage_seconds5 minscoresauc0.712")
        expect(page.get_by_role("heading", name="Plug-ins")).to_be_hidden()


def test_plugins_are_listed_with_their_failures(page):
    with served(settings={"plugins": table(Picks, items=["moon"]) | table(Drop) | table(Broken)}) as site:
        site.http.get("/v1/recommend?user=new")
        page.goto(site.url)
        expect(page.locator("#channels")).to_contain_text("picks")
        visit(page, "System")
        expect(page.locator("#plugins tr", has_text="picks")).to_contain_text("channel")
        expect(page.locator("#plugins tr", has_text="drop").locator(".good")).to_have_text("0")
        expect(page.locator("#plugins tr", has_text="broken").locator(".bad")).to_be_visible()


def test_a_double_click_in_the_playground_is_one_click(page, open_console):
    site = open_console()
    page.goto(f"{site.url}/#/playground")
    expect(page.locator(".offer")).to_have_count(4)
    first = page.locator(".offer").first
    clicked, title = first.get_attribute("data-item"), first.locator("strong").inner_text()
    first.click()
    expect(page.locator("#took")).to_contain_text("s from the click to this list")
    page.mouse.down(click_count=2)  # the list has changed before the second half comes
    page.mouse.up(click_count=2)
    expect(first).to_contain_text(f"because of “{title}”")
    expect(page.locator("[data-item^=c]")).not_to_contain_text("because")
    user = page.locator("#visitor").inner_text()
    page.get_by_role("button", name="Start again").click()
    expect(page.locator(".offer")).to_have_count(4)
    site.ingest([click("another", "moon")])
    assert site.history(user) == [clicked]
