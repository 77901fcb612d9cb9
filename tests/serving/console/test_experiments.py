"""Starting, reading and ending experiments in the console."""

from playwright.sync_api import expect

from tests.serving.monitoring.test_user_values import CONFIG, trial
from tests.serving_support import served
from tests.support import impression


def test_an_experiment_is_started_read_and_ended(page, open_console):
    site = open_console(scenarios={"1": {}, "plain": {}})
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{site.url}/#/experiments")
    page.get_by_label("Name").fill("plain")
    page.get_by_role("button", name="Start experiment").click()
    expect(page.locator("#start")).to_contain_text("That name is in use")
    page.get_by_label("Name").fill("spring")
    page.get_by_label("Scenario").first.select_option("plain")
    page.get_by_label("Scenario").last.select_option("1")
    page.get_by_label("Weight").first.fill("150")
    page.get_by_role("button", name="Start experiment").click()
    experiment = page.locator(".experiment")
    expect(experiment).to_contain_text("plain 75.0%")
    assert list(site.editor.experiments()["spring"].items()) == [("plain", 150), ("1", 50)]

    variants = {user: site.recommend(user, scenario="spring").variant for user in map(str, range(20))}
    site.ingest([impression(user, ["moon"], scenario="spring", variant=name) for user, name in variants.items()])
    expect(experiment.locator("tr", has_text="baseline")).to_contain_text(
        f"{[*variants.values()].count('plain')} users"
    )

    page.get_by_label("End it, and give everyone").select_option("1")
    page.get_by_role("button", name="End experiment").click()
    expect(experiment).to_contain_text("Everyone gets 1")
    assert {site.recommend(user, scenario="spring").variant for user in variants} == {"1"}
    page.get_by_role("button", name="Delete experiment").click()
    expect(experiment).to_contain_text("not defined on this server")


def test_each_experiment_has_its_table_and_its_warning(page):
    experiments = {"home": {"plain": 1, "new": 1}, "cart": {"plain": 1, "new": 1}}
    events = [impression(n, ["moon"], scenario="home", variant=("plain", "new")[n % 2]) for n in range(60)]
    events += [impression(n, ["moon"], scenario="cart", variant="plain") for n in range(60)]
    with served(events, settings={"scenarios": {"plain": {}, "new": {}}, "experiments": experiments}) as site:
        page.goto(f"{site.url}/#/experiments")
        home, cart = (page.locator(".experiment", has_text=f"{name} running") for name in experiments)
        expect(cart).to_contain_text("Users are not split as configured (plain 50.0%, new 50.0%)")
        expect(cart.locator("tr", has_text="baseline")).to_contain_text("60 users")
        expect(home.locator("tr", has_text="baseline")).to_contain_text("30 users")
        expect(home).not_to_contain_text("mismatch")
        metrics = site.http.get("/metrics").text
        assert 'mismatch{experiment="cart"} 1' in metrics and 'mismatch{experiment="home"} 0' in metrics


def test_the_variant_that_earns_more_is_shown_to_win(page):
    with served(trial(60, 600), settings=CONFIG) as site:
        page.goto(f"{site.url}/#/experiments")
        expect(page.locator(".conclusion")).to_have_text("b is better than a in value a user.")
        expect(page.locator("[data-label='Conversion rate']").last).to_contain_text("20.0% 0.0%, unclear")
        expect(page.locator(".experiment")).to_contain_text("No user counts for more than")
        value = site.http.get("/v1/recommend?user=new&objective=value").json()["items"][0]
        assert (value["item"], "objective" in value["channels"]) == ("y", True)
