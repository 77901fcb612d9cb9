"""Finding users and items in the console, and the routes behind it."""

from playwright.sync_api import expect

from freshrec import Unavailable
from freshrec.serving import catalogue_search
from tests.serving_support import SITE, served
from tests.support import click, ingested, item


def find(page, text):
    page.get_by_role("link", name="Look up").click()
    page.get_by_label("User id, item id or title").fill(text)
    page.get_by_role("button", name="Find").click()


def test_from_a_title_to_an_item_with_addresses_copying_and_back(page, open_console):
    site = open_console()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(site.url)
    find(page, "PUNCT")
    page.get_by_role("button", name="Copy c++ &é/").click()
    expect(page.get_by_role("button", name="Copy c++ &é/")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "c++ &é/"
    page.get_by_role("link", name="Punctuation").click()
    expect(page.locator("#counts")).to_contain_text("click1")
    address = page.url
    page.go_back()
    expect(page.locator("#search")).to_have_value("PUNCT")
    page.goto("about:blank")
    page.goto(address)
    expect(page.locator("#fields")).to_contain_text("categorycode")
    page.get_by_role("link", name="Show the list").click()
    expect(page.locator("#similar")).to_contain_text("Tide tables")


def test_a_users_list_is_explained_and_so_is_what_it_lacks(page, open_console):
    site = open_console(scenarios={"sea": {"filter": {"category": "sea"}}})
    page.goto(site.url)
    find(page, "bo")
    page.locator("#found").get_by_role("link", name="bo", exact=True).click()
    expect(page.locator("#list tr", has_text="The moon").locator("[data-label='Because of']")).to_have_text(
        "Tide tables"
    )
    page.get_by_text("What these channels and terms mean").click()
    expect(page.get_by_text("Often taken with the user's items")).to_be_visible()
    page.get_by_label("Why is this item not in it?").fill("tides")
    page.get_by_role("button", name="Explain").click()
    expect(page.locator("#reason")).to_contain_text("already given feedback")
    page.get_by_label("Why is this item not in it?").fill("the moon")
    page.get_by_label("Scenario").select_option("sea")
    expect(page.locator("#reason")).to_contain_text("Not in the list The moonIt does not pass the filter")
    expect(page.locator("#list tbody .id code")).to_have_text(["a,b"])


def test_a_numeric_category_can_lead_a_profile(page):
    events = [item(f"i{n}", category=n) for n in range(1, 8)] + [item(f"j{n}", category=90) for n in range(3)]
    with served([*events, *(click("ann", event["item"]) for event in events)]) as site:
        page.goto(f"{site.url}/#/user?id=ann")
        expect(page.locator(".period").last.locator("dd").last.locator(".value").first).to_have_text("90 3")


def test_fields_are_shown_as_they_are_stored(page):
    fields = {"sku": 9007199254740993, "lat": 51.123456789, "length_seconds": 300, "tiny": 0.00001234}
    with served([item(1234567890123456789, **fields, sizes=[9007199254740995, "a, b"])]) as site:
        page.goto(f"{site.url}/#/lookup?q=1234567890123456789")
        page.locator(".found a").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("1234567890123456789")
        expect(page.locator("#fields dd")).to_contain_text(["9007199254740993", "51.123456789", "300", "0.00001234"])
        expect(page.locator("#fields .value")).to_have_text(["9007199254740995", "a, b"])


def test_items_are_found_while_the_store_is_down(page, monkeypatch):
    def down(_):
        raise Unavailable("the store is down")

    with served() as site:
        monkeypatch.setattr(site.runtime, "stored_user", down)
        page.goto(f"{site.url}/#/lookup?q=moon")
        expect(page.locator("#found")).to_contain_text("the store is down")
        expect(page.locator("#found")).to_contain_text("The moon")


def test_the_search_has_hidden_items_and_no_deleted_ones(monkeypatch):
    monkeypatch.setattr(catalogue_search, "SCANNED_AT_ONCE", 3)
    more = [item("m2", title="Moon", hidden=True), item("m3", title="Moon"), {"type": "delete_item", "item": "m3"}]
    with served([*SITE, *more, item("orwell", title=1984), click("ann", "bare")]) as site:

        def titles(**params):
            return [tuple(each.values()) for each in site.http.get("/v1/titles", params=params).json()["items"]]

        assert titles(text="moon") == [("moon", "The moon"), ("m2", "Moon")]
        assert titles(text="TABLES tide") == [("tides", "Tide tables")]
        assert titles(text="1984") == [("orwell", "1984")]
        assert titles(item=["a,b", "m3", "none", "bare"]) == [("a,b", "Commas"), ("bare", None)]
        assert site.http.get("/v1/titles").json() == {"error": "give either text or item"}
        assert site.http.get("/v1/fields").json()["fields"]["category"] == ["sea", "sky", "code"]


def test_because_names_only_what_had_a_part_in_the_score():
    recommender = ingested(SITE)

    def reasons(**options):
        entries = recommender.recall("bo", explain=True, **options).items
        return {entry.item: entry.explanation.because for entry in entries}

    assert reasons() == {"moon": ["tides"], "a,b": ["tides"], "c++ &é/": []}
    assert reasons(channels=["tags"]) == {"a,b": ["tides"]}
    assert reasons(channels=["trending"]) == {"moon": [], "a,b": [], "c++ &é/": []}
