"""A frequency cap counts the impressions that drew nothing."""

import pytest

from freshrec import InputError
from freshrec.core.times import DAY, HOUR
from tests.support import T0, click, ids, impression, ingested, item

CAP = {"times": 3, "within": "1d"}
ITEMS = [item(name, T0) for name in "abc"]


def shown(items, hours, user="u"):
    return [impression(user, items, T0 + hour * HOUR, request=f"{items}{hour}") for hour in hours]


def others(count):
    return [impression("u", [f"x{n}" for n in range(10)], T0 + 4 * HOUR + n, request=f"x{n}") for n in range(count)]


def left(recommender, user="u", **options):
    return "".join(sorted(ids(recommender.rank(user, list("abc"), **{"frequency_cap": CAP} | options))))


def test_an_item_stays_out_while_enough_ignored_impressions_are_in_the_window():
    events = ITEMS + shown(["a"], [1, 2, 3]) + shown(["b"], [1, 2])
    recommender = ingested(events, "events", scenarios={"mail": {"frequency_cap": {"times": 2, "within": "1d"}}})
    assert left(recommender) == "".join(sorted(ids(recommender.recommend("u", frequency_cap=CAP)))) == "bc"
    assert left(recommender, frequency_cap=None) == left(recommender, "other") == left(recommender, None) == "abc"
    assert left(recommender, at=T0 + DAY + 1.5 * HOUR) == "abc"
    assert left(recommender, scenario="mail", frequency_cap=None) == "c"
    assert left(recommender, scenario="mail") == "bc"


@pytest.mark.parametrize("later", [0, 100])
def test_an_impression_that_drew_feedback_does_not_count(later):
    events = ITEMS + shown(["a", "b"], [1, 2, 3]) + shown(["b"], [3.5])
    events += [click("u", name, T0 + 3.6 * HOUR, kind) for name in "ab" for kind in ("click", "cart")]
    assert left(ingested(events + others(later), "events")) == "ac"


def test_it_sees_past_the_latest_lists_up_to_the_limit():
    events = ITEMS + shown(["a"], [1, 2, 3]) + others(100)
    assert left(ingested(events, "events")) == left(ingested(events[::-1]), at=T0 + 5 * HOUR) == "bc"
    small = ingested(events, "events", limits={"impressions": 50})
    assert left(small) == "abc"
    assert len(small.runtime.stored_user("u").notes.impressions()) == 250 + 50


def test_old_impressions_follow_a_merge_and_leave_with_their_user(open_site):
    site, at = open_site(embedding={"enabled": False}, ranker={"budget": 0}), T0 + 6 * HOUR
    site.ingest(ITEMS + shown(["a"], [1, 2]) + others(30), shown(["a"], [3], "v"))
    site.ingest([{"type": "merge", "user": "v", "from": "u", "time": T0 + 5 * HOUR}])
    assert left(site, "v", at=at) == "bc"
    site.ingest([{"type": "delete_user", "user": "v", "time": T0 + 3.5 * HOUR}])
    assert left(site, "v", at=at, frequency_cap={"times": 1, "within": "forever"}) == "abc"


@pytest.mark.parametrize(
    ("cap", "message"),
    [
        ({"times": 3}, "missing .*within"),
        ({"times": 0, "within": "1d"}, "times: "),
        (CAP | {"within": "x"}, "within: "),
    ],
)
def test_a_bad_cap_names_its_place(cap, message):
    with pytest.raises(InputError, match=f"frequency_cap: .*{message}"):
        ingested([]).recommend("u", frequency_cap=cap)
    with pytest.raises(InputError, match=f"scenarios.mail: frequency_cap: .*{message}"):
        ingested([], scenarios={"mail": {"frequency_cap": cap}})
