"""What a page key, a user token and a read key can do from a web page."""

import base64
import hashlib
import hmac
import json
import re
import time
from pathlib import Path

import jwt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec import InputError
from freshrec.cli.running import secrets_of
from freshrec.core.config import make_settings
from freshrec.core.queries import OPTIONS
from freshrec.serving.http.access import Access, Refusal
from freshrec.serving.http.spec import openapi
from tests.serving_support import KEYS, bearer, served
from tests.support import click, impression, item

SHOP = "https://shop.example"
SECRET, OLD_SECRET = "n" * 64, "o" * 64
PAGE = bearer("page") | {"Origin": SHOP}
SERVER = KEYS | {"page_keys": ["the-page-key"], "token_secrets": [SECRET, OLD_SECRET], "allowed_origins": [SHOP]}
EVENTS = [
    *(item(name, title=name.title(), cost=cost, supplier="acme") for cost, name in enumerate(["tea", "cup", "pot"])),
    item("draft", title="Draft", hidden=True),
    item("launch", title="Launch", published="2200-01-01"),
    *(click(user, name) for user in ("ann", "cy") for name in ("tea", "cup")),
    click("bo", "pot"),
]


def signed(secret=SECRET, algorithm="HS256", **claims):
    claims = {"sub": "ann", "exp": time.time() + 1800} | claims
    key = secret and jwt.Key.load(secret, algorithm)
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, key, algorithm)


def holding(token):
    return {"Authorization": f"Bearer {token}", "Origin": SHOP}


def as_user(user):
    return holding(signed(sub=user))


@pytest.fixture(scope="module")
def site():
    scenarios = {"staff": {"fields": ["title", "cost"]}, "again": {"channels": ["repeat"]}}
    with served(EVENTS, settings={"scenarios": scenarios}, **SERVER) as site:
        yield site


def ask(site, headers, kind="recommend", **options):
    return site.http.post(f"/v1/{kind}", json=options, headers=headers)


def items(response):
    return {entry["item"] for entry in response.raise_for_status().json()["items"]}


def history(site, user):
    return site.http.get("/v1/user", params={"user": user}, headers=bearer("admin")).json().get("history", [])


def test_a_page_key_gets_lists_that_are_not_personal(site):
    assert items(ask(site, PAGE, "trending")) == {"tea", "cup", "pot"}
    assert items(ask(site, PAGE, "similar", item="tea", n=1)) == {"cup"}
    assert items(ask(site, PAGE, recent=["tea"], filter={"title": "Cup"})) == {"cup"}
    assert items(ask(site, PAGE, filter={"$or": [{"title": "Cup"}, {"title": "Draft"}]}, diversity=0.2)) == {"cup"}
    assert ask(site, PAGE, "together", item="tea", feedback="cart").status_code == 200
    assert ask(site, PAGE, "similar", item="tea", filter={"supplier": {"same": True}}).status_code == 403
    assert items(ask(site, PAGE, scenario="again")) == set()
    assert ask(site, PAGE).json()["known_user"] is False


@pytest.mark.parametrize("kind", ["recommend", "trending", "similar", "together"])
@pytest.mark.parametrize("user", ["ann", "nobody"])
def test_a_page_key_names_no_user_even_outside_a_browser(site, kind, user):
    subject = {"item": "tea"} if kind in ("similar", "together") else {}
    in_url = site.http.get(f"/v1/{kind}", params={"user": user, **subject}, headers=bearer("page"))
    for response in (in_url, ask(site, PAGE, kind, user=user, **subject)):
        assert (response.status_code, response.json()) == (403, {"error": "user: needs a user token"})


@pytest.mark.parametrize("options", [{"channels": ["repeat"]}, {"seen": {"click": "0s"}}], ids=str)
def test_options_about_a_history_need_a_token(site, options):
    assert ask(site, PAGE, **options).status_code == 403
    assert items(ask(site, as_user("ann"), **options)) >= {"tea", "cup"}


@pytest.mark.parametrize(
    "options",
    [
        {"explain": True},
        {"at": "2200-01-02"},
        {"fields": ["title", "cost"]},
        {"filter": {"cost": {"gt": 1}}},
        {"filter": {"supplier": {"not": "acme"}}},
        {"filter": {"hidden": True}},
        {"filter": {"$or": [{"title": "Tea"}, {"$and": [{"title": "Cup"}, {"cost": {"lt": 2}}]}]}},
        {"objective": "value"},
        {"boosts": [{"filter": {"cost": {"gt": 1}}, "factor": 9}]},
        {"pins": [{"item": "draft", "position": 0}]},
        {"at_most": {"supplier": 1}},
    ],
    ids=str,
)
def test_no_page_reaches_private_fields_or_items(site, options):
    for headers in (PAGE, as_user("ann")):
        response = ask(site, headers, **options)
        assert response.status_code == 403
        assert response.json()["error"].startswith(next(iter(options)))
    assert ask(site, bearer("read"), **options).status_code == 200


def test_a_frequency_cap_needs_a_token(site):
    cap = {"times": 1, "within": "1d"}
    site.http.post("/v1/events", json=impression("hal", ["pot"]), headers=as_user("hal"))
    assert items(ask(site, as_user("hal"), frequency_cap=cap)) == {"tea", "cup"}
    assert ask(site, PAGE, frequency_cap=cap).status_code == 403


def test_an_option_that_is_new_is_closed_to_pages(site, monkeypatch):
    monkeypatch.setattr("freshrec.serving.http.page_policy.check_query", lambda *_: None)
    assert "novel" not in OPTIONS
    assert ask(site, PAGE, novel=1).status_code == ask(site, as_user("ann"), novel=1).status_code == 403


def test_a_page_sees_no_score_and_no_private_field_of_a_scenario(site):
    entries = ask(site, PAGE, scenario="staff").json()["items"]
    assert [(entry["score"], list(entry["fields"])) for entry in entries] == [(0, ["title"])] * 3
    entry = ask(site, bearer("read"), scenario="staff").json()["items"][0]
    assert entry["score"] > 0 and "cost" in entry["fields"]


def test_a_page_reaches_no_other_route(site):
    guarded = {
        (method, path): operation["security"]
        for path, operations in openapi()["paths"].items()
        for method, operation in operations.items()
        if "security" in operation
    }
    lists = {f"/v1/{kind}" for kind in ("recommend", "similar", "together", "trending", "search")}
    for headers, scheme, paths in (
        (PAGE, {"key": ["page"]}, lists),
        (as_user("ann"), {"token": []}, lists | {"/v1/events"}),
    ):
        reached = {route for route in guarded if site.http.request(*route, headers=headers).status_code != 403}
        assert {path for _, path in reached} == paths
        assert reached == {route for route, schemes in guarded.items() if scheme in schemes}


@pytest.mark.parametrize(("fields", "status"), [(None, 403), (["supplier"], 403), (["title"], 200), ([], 200)])
def test_a_page_searches_only_where_no_private_field_can_match(fields, status):
    with served(EVENTS, settings={"search": {} if fields is None else {"fields": fields}}, **SERVER) as site:
        assert ask(site, PAGE, "search", text="acme").status_code == status
        if status == 200:
            assert items(ask(site, PAGE, "search", text="acme")) == set()
            assert items(ask(site, PAGE, "search", text="tea")) == {"tea"}


def test_a_token_reads_as_its_user_and_no_other(site):
    assert items(ask(site, as_user("ann"))) == items(ask(site, as_user("ann"), user="ann")) == {"pot"}
    assert items(ask(site, as_user("bo"), user=None, scenario="again")) == {"pot"}
    assert ask(site, as_user("bo"), user="ann").status_code == 403
    assert site.http.get("/v1/recommend?user=ann", headers=as_user("bo")).status_code == 403


def test_a_token_writes_as_its_user(site):
    events = [{"type": "click", "item": "tea"}, click(7, "cup"), "junk"]
    receipt = site.http.post("/v1/events", json=events, headers=as_user("7")).json()
    assert (receipt["accepted"], len(receipt["rejected"])) == (2, 1)
    assert [entry["item"] for entry in history(site, "7")] == ["tea", "cup"]


@pytest.mark.parametrize(
    "event",
    [
        click("ann", "pot"),
        impression("ann", ["pot"]),
        {"type": "merge", "from": "ann"},
        {"type": "user", "fields": {"tier": "gold"}},
        {"type": "delete_user"},
        item("draft", hidden=False),
    ],
    ids=lambda event: event["type"],
)
def test_a_token_writes_nothing_else(site, event):
    assert site.http.post("/v1/events", json=[click("di", "tea"), event], headers=as_user("di")).status_code == 403
    assert (history(site, "di"), len(history(site, "ann"))) == ([], 2)


def test_a_token_does_not_reach_the_user_that_its_id_was_merged_into(site):
    merged = [click("cookie", "tea"), {"type": "merge", "user": "flo", "from": "cookie"}]
    site.http.post("/v1/events", json=merged, headers=bearer("admin"))
    site.http.post("/v1/events", json=click("cookie", "cup") | {"time": time.time() - 60}, headers=as_user("cookie"))
    assert [[entry["item"] for entry in history(site, user)] for user in ("flo", "cookie")] == [["tea"], ["cup"]]


def test_a_token_is_trusted_no_more_than_a_feedback_key(site):
    event = {"type": "purchase", "item": "invented", "_public_arrival": None}
    assert site.http.post("/v1/events", json=event, headers=as_user("gus")).json()["accepted"] == 1
    assert "invented" not in items(ask(site, bearer("read"), "trending"))


def test_scaled_out_a_page_has_the_same_rights(cluster):
    merged = [click("cookie", "tea"), {"type": "merge", "user": "flo", "from": "cookie"}]
    with served(EVENTS + merged, cluster=cluster, **SERVER) as site:
        assert items(ask(site, PAGE, "trending")) == {"tea", "cup", "pot"}
        assert items(ask(site, as_user("ann"))) == {"pot"}
        for headers in (PAGE, as_user("bo"), bearer("read") | {"Origin": SHOP}):
            assert ask(site, headers, user="ann").status_code == 403
        assert site.http.post("/v1/events", json=click("ann", "pot"), headers=as_user("bo")).status_code == 403
        late = [click("cookie", name, time.time() - 60) for name in ("cup", "invented")]
        assert site.http.post("/v1/events", json=late, headers=as_user("cookie")).json()["accepted"] == 2
        site.settle()
        assert [len(history(site, user)) for user in ("flo", "cookie", "ann")] == [1, 2, 2]
        assert "invented" not in items(ask(site, bearer("read"), "trending"))


def test_a_token_is_not_taken_in_a_url_or_from_an_unlisted_origin(site):
    assert site.http.post(f"/v1/events?key={signed()}", json=click("ann", "pot")).status_code == 403
    assert ask(site, as_user("ann") | {"Origin": "https://other.example"}).status_code == 403


def by_hand(header, claims):
    """Signs with the standard library, and so also makes what PyJWT would refuse to."""

    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    message = part(header.encode()) + b"." + part(json.dumps(claims).encode())
    return (message + b"." + part(hmac.digest(SECRET.encode(), message, hashlib.sha256))).decode()


HS256 = '{"alg":"HS256","typ":"JWT"}'


def test_the_manual_s_code_signs_a_valid_token(site):
    manual, names = (Path(__file__).parents[3] / "docs" / "browser.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], names)
    assert items(ask(site, holding(names["user_token"]("ann", SECRET)))) == {"pot"}


def test_tokens_of_either_secret_and_of_any_library_are_taken(site):
    ahead = signed(iat=time.time() + 30, exp=time.time() + 3630)  # the signer's clock is 30 s ahead
    for token in (signed(OLD_SECRET), by_hand(HS256, {"sub": "ann", "exp": int(time.time()) + 600}), ahead):
        assert items(ask(site, holding(token))) == {"pot"}


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: signed(exp=time.time() - 2), "expired"),
        (lambda: signed(exp=None), "exp"),
        (lambda: signed(exp=time.time() + 7200), "token_lifetime, 1h"),
        (lambda: signed(exp=time.time() * 1000), "token_lifetime"),
        (lambda: signed(exp=float("inf")), "not valid"),
        (lambda: signed(exp=[1]), "not valid"),
        (lambda: signed(nbf=time.time() + 600), "not yet valid"),
        (lambda: signed(aud="another-service"), "audience"),
        (lambda: signed(sub=None), "sub"),
        (lambda: signed(sub=""), "sub: is empty"),
        (lambda: signed(sub="u" * 257), "sub: is longer"),
        (lambda: signed(sub=7), "string"),
        (lambda: signed("x" * 64), "not signed with"),
        (lambda: signed(algorithm="HS512"), "alg"),
        (lambda: signed(None, "none"), "alg"),
        (lambda: by_hand("[" * 5000, {}), "not valid"),
    ],
)
def test_a_bad_token_gets_401_with_the_reason(site, make, error):
    for response in (ask(site, holding(make())), site.http.post("/v1/events", json=[], headers=holding(make()))):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (401, SHOP)
        assert error in response.json()["error"]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2), st.text(st.characters(max_codepoint=255)))
def test_a_token_with_a_part_replaced_is_refused(place, text):
    parts = signed().split(".")
    parts[place] = text
    with pytest.raises(Refusal) as caught:
        Access(make_settings({"server": SERVER}).server).check("page", {"authorization": f"Bearer {'.'.join(parts)}"})
    assert caught.value.status == 401


@pytest.mark.parametrize("path", ["/v1/recommend?user=ann", "/v1/trending", "/v1/rank?items=tea", "/v1/item?item=tea"])
def test_a_read_key_is_refused_from_another_origin_alone(site, path):
    def get(**headers):
        return site.http.get(path, headers=bearer("read") | headers)

    assert get(Origin=SHOP).status_code == get(Origin="null").status_code == 403
    assert "a page key or a user token" in get(Origin=SHOP).text
    assert get().status_code == get(Origin=site.url).status_code == 200


def test_a_key_of_several_scopes_keeps_the_others():
    keys = {"read_keys": ["old"], "page_keys": ["new"], "feedback_keys": ["old", "new"], "metrics_keys": ["old"]}
    access = Access(make_settings({"server": keys | {"allowed_origins": ["*"]}}).server)

    def allows(key, right):
        try:
            return bool(access.check(right, {"authorization": f"Bearer {key}", "origin": SHOP}))
        except Refusal:
            return False

    rights = ("admin", "read", "page", "feedback", "metrics")
    assert [right for right in rights if allows("old", right)] == ["feedback", "metrics"]
    assert [right for right in rights if allows("new", right)] == ["page", "feedback"]


@pytest.mark.parametrize(
    ("server", "error"),
    [
        ({"page_keys": ["hunter2"], "read_keys": ["hunter2"]}, "must not be in read_keys"),
        ({"page_keys": ["hunter2"], "admin_keys": ["hunter2"]}, "its own key"),
        ({"token_secrets": ["hunter2"]}, "32 characters"),
        ({"token_secrets": ["hunter2" * 5], "page_keys": ["hunter2" * 5]}, "must not be a key"),
        ({"token_lifetime": "forever"}, "at most 1d"),
    ],
)
def test_unsafe_settings_are_refused(server, error):
    with pytest.raises(InputError, match=error) as caught:
        make_settings({"server": server})
    assert "hunter2" not in str(caught.value)


def test_a_secret_is_masked_in_logs_and_is_no_key(site):
    assert {SECRET, OLD_SECRET, "the-page-key"} <= set(secrets_of(site.service.settings))
    assert ask(site, holding(SECRET)).status_code == 401
