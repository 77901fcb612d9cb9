"""`audience`: the users for an item."""

import json
import math
import random
from collections import Counter

import pytest

from freshrec import Client, FreshrecError, InputError, Recommender
from freshrec.core.audience import AudienceQuery
from freshrec.core.keys import key_of
from freshrec.serving.agent import reply_to
from freshrec.serving.audience import finder
from tests.serving_support import KEYS, bearer, served
from tests.sites import open_site  # noqa: F401
from tests.support import click, item

CONTENT = {
    "nothing": lambda topic, n: {},
    "tags": lambda topic, n: {"category": topic},
    "words": lambda topic, n: {"title": f"{topic} edition{n}x{topic[::-1]}"},
    "description": lambda topic, n: {
        "description": f"number {n} of a long row of books that are all about {topic} " * 3
    },
    "vectors": lambda topic, n: {"embedding": [topic == "sailing", topic == "baking", n / 100]},
}


def two_topics(content="nothing"):
    """Twenty users of each topic, who each click three of its eight items."""
    draw, events = random.Random(1), []
    for topic in ("sailing", "baking"):
        events += [item(f"{topic}{n}", **described(content, topic, n)) for n in range(8)]
        events += [click(f"{topic}-{user}", f"{topic}{n}") for user in range(20) for n in draw.sample(range(8), 3)]
    return events


def described(content, topic, n):
    fields = CONTENT[content](topic, n)
    return {name: list(map(float, value)) if name == "embedding" else value for name, value in fields.items()}


def names(audience):
    return [member.user for member in audience.users]


@pytest.mark.parametrize("index_is_old", [False, True])
def test_no_member_has_seen_the_item_or_is_deleted(open_site, monkeypatch, index_is_old):  # noqa: F811
    site, events = open_site(), two_topics()
    site.ingest(events)
    monkeypatch.setattr(finder, "FEW_USERS", 0 if index_is_old else 1000)
    first = site._answers.audience(AudienceQuery("sailing0", 100))
    seen = {event["user"] for event in events if event["type"] == "click" and event["item"] == "sailing0"}
    assert set(names(first)) == {f"sailing-{user}" for user in range(20)} - seen
    scores = [member.score for member in first.users]
    assert scores == sorted(scores, reverse=True)

    buyer, deleted, merged, kept, *others = names(first)
    site.ingest(
        [click(buyer, "sailing0"), {"type": "delete_user", "user": deleted}, click("newcomer", "sailing1")],
        [{"type": "merge", "user": kept, "from": merged}],
    )
    expected = {kept, *others} | (set() if index_is_old else {"newcomer"})
    assert set(names(site._answers.audience(AudienceQuery("sailing0", 100)))) == expected


@pytest.mark.parametrize("content", ["tags", "words", "description", "vectors"])
def test_a_new_item_finds_users_by_its_content_even_if_their_items_are_hidden(content):
    with Recommender() as recommender:
        recommender.ingest(two_topics(content))
        recommender.ingest([item(f"baking{n}", hidden=True) for n in range(8)])
        recommender.ingest(item("new", **described(content, "baking", 9)))
        assert set(names(recommender.audience("new", n=20))) == {f"baking-{user}" for user in range(20)}


def test_stored_users_are_found_after_reopening(tmp_path):
    with Recommender(tmp_path) as recommender:
        recommender.ingest(two_topics() + [click("sailing-0", f"other{n}") for n in range(100)])
        before = recommender.audience("sailing3")
    with Recommender(tmp_path) as recommender:
        assert recommender.audience("sailing3") == before
    assert len(before.users) > 5


@pytest.mark.parametrize("seed", range(3))
def test_scores_follow_the_formula_and_few_users_are_read(seed, monkeypatch):
    draw, day = random.Random(seed), 86_400
    events = [
        {
            "type": draw.choice(["click", "purchase", "dislike"]),
            "user": f"u{draw.randrange(400)}",
            "time": 1e9 + n * 3e3,
        }
        | {"item": f"i{draw.randrange(40)}"}
        for n in range(900)
    ]
    with Recommender(clock="events", settings={"embedding": {"enabled": False}}) as recommender:
        assert recommender.ingest(events).accepted == len(events)
        likeness = recommender._answers.audiences.prepare("i0")[0]
        like = dict(zip(likeness.keys.tolist(), likeness.values.tolist(), strict=True))
        expected = {}
        for user in {event["user"] for event in events}:
            sums = Counter()
            for entry in recommender.user(user)["history"]:
                decay = 0.5 ** ((events[-1]["time"] - entry["time"]) / (120 * day))
                sums[entry["item"]] += recommender.settings.weights[entry["type"]] * decay
            total = sum(x / (abs(x) + 2) * like.get(key_of(name), 0) for name, x in sums.items())
            expected[user] = 0 if "i0" in sums else total / math.sqrt(2 + len(sums))
        read, stored_user = [], recommender.runtime.stored_user
        monkeypatch.setattr(recommender.runtime, "stored_user", lambda user: read.append(user) or stored_user(user))
        monkeypatch.setattr(finder, "SPARE_CANDIDATES", 0)
        found = {member.user: member.score for member in recommender.audience("i0", 10).users}
    assert found == pytest.approx(dict(Counter(expected).most_common(10)), rel=1e-4)
    assert len(read) == 20


def test_an_item_with_nothing_to_go_on_has_no_audience():
    with Recommender() as recommender:
        recommender.ingest(item("bare"))
        assert recommender.audience("bare").users == []
        recommender.ingest(two_topics())
        assert recommender.audience("bare").users == recommender.audience("sailing0", 0).users == []


def test_over_http_it_needs_an_admin_key_and_kafka_refuses_it():
    with served(**KEYS) as site, Client(site.url, "the-admin-key") as client:
        audience = client.audience("moon", n=5)
        assert names(audience) == ["bo"]
        answer = site.http.get("/v1/audience?item=moon&n=5", headers=bearer("admin"))
        assert answer.json() == {"users": [{"user": "bo", "score": audience.users[0].score}]}
        assert site.http.get("/v1/audience?item=moon").status_code == 401
        for scope in ("read", "feedback", "metrics"):
            with Client(site.url, f"the-{scope}-key") as other, pytest.raises(FreshrecError, match="admin scope"):
                other.audience("moon")
        for query, cause in {
            "": "item: is missing",
            "item=a&item=b": "item: is given twice",
            "item=moon&n=x": "n: must be",
            "item=moon&n=10001": "n: must be",
            "item=moon&user=bo": "option of audience",
        }.items():
            answer = site.http.get(f"/v1/audience?{query}", headers=bearer("admin"))
            assert (answer.status_code, cause in answer.json()["error"]) == (400, True)
        with pytest.raises(InputError, match="item: 'none' is unknown"):
            client.audience("none")
        reply = json.loads(reply_to(site.service.answers, {"kind": "audience", "item": "moon"}))
        assert reply.keys() == {"id", "error"}
