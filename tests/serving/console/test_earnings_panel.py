"""Conversions and value in the dashboard's experiments, in Chromium."""

from playwright.sync_api import expect

from tests.serving.console.test_dashboard import browser, page  # noqa: F401
from tests.serving.monitoring.test_user_values import CONFIG, trial
from tests.serving_support import served


def test_the_variant_that_earns_more_is_shown_to_win(page):  # noqa: F811
    with served(trial(60, 600), settings=CONFIG) as site:
        page.goto(site.url)
        row = page.locator(".experiment table", has_text="Value a user").locator("tr").last
        expect(row.locator("td").nth(1)).to_contain_text("20.0%")
        expect(row.locator(".pill")).to_have_text(["unclear", "win"])
        expect(page.locator(".experiment")).to_contain_text("No user counts for more than")
        value = site.http.get("/v1/recommend?user=new&objective=value").json()["items"][0]
        assert (value["item"], "objective" in value["channels"]) == ("y", True)
