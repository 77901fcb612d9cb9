"""The mapping of a topic's JSON messages."""

from datetime import UTC, datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from freshrec.core.errors import InputError
from freshrec.core.intake import Unreadable, check_events
from freshrec.core.settings.sources import SourceSettings
from freshrec.core.times import parse_time
from freshrec.importing.sources import check_source, map_messages

TRACKER = SourceSettings(
    topic="tracking",
    where="event = 'open' AND page.seconds > 2",
    type="click",
    map={
        "user": "COALESCE(user.id, cookie)",
        "item": "page.id",
        "time": "at",
        "position": "CAST(slot AS INT)",
        "context": {"device": "context.device.kind"},
    },
    time_zone="Europe/Berlin",
)
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8)
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
tracked = st.fixed_dictionaries(
    {"event": st.just("open"), "page": st.fixed_dictionaries({"id": values, "seconds": st.just(5) | values})},
    optional={"cookie": values, "at": values, "slot": values, "fields": values},
)


def test_nested_keys_are_mapped_and_filtered():
    message = {
        "event": "open",
        "user": {"id": 7},
        "page": {"id": "007", "seconds": "3"},
        "at": "2027-01-02 13:00",
        "context": {"device": {"kind": "phone"}},
    }
    others = [message | {"event": "scroll", "page": {"seconds": "x"}}, message | {"slot": "top"}, "text"]
    mapped, left_out, (bad_slot,), (no_object,) = map_messages(TRACKER, [message, *others])
    assert mapped == [{"type": "click", "user": "7", "item": "007", "time": 1798891200, "context": {"device": "phone"}}]
    assert left_out == []
    assert bad_slot.reason.startswith("position: ") and '"slot":"top"' in bad_slot.text
    assert no_object == Unreadable("event: must be an object, not str", '"text"')


def test_a_key_is_taken_from_each_element_of_a_list():
    source = SourceSettings(type="purchase", map={"items": "lines.sku", "context.first": "lines.0.sku"})
    ((event,),) = map_messages(source, [{"user": "u", "lines": [{"sku": "a"}, {"sku": "b"}]}])
    assert (event["items"], event["context"]) == (["a", "b"], {"first": "a"})


def test_a_mapped_field_joins_the_message_s_own():
    source = SourceSettings(type="item", map={"fields.shop": "'north'"})
    mapped = map_messages(source, [{"fields": {"a": {}}}, {"fields": {}}, {}, {"fields": 3}])
    assert [event["fields"] for (event,) in mapped] == [{"a": {}, "shop": "north"}, *[{"shop": "north"}] * 2, 3]


@given(st.lists(tracked | values, max_size=4))
def test_a_message_s_result_does_not_depend_on_its_neighbours(messages):
    assert map_messages(TRACKER, messages) == [map_messages(TRACKER, [message])[0] for message in messages]


@given(
    st.lists(
        st.fixed_dictionaries(
            {"type": st.sampled_from(["click", "item"])},
            optional=dict.fromkeys(["user", "item", "id", "items", "fields", "context", "position"], values),
        ),
        max_size=5,
    )
)
def test_events_in_our_own_shape_pass_unchanged(events):
    mapped = [event for (event,) in map_messages(SourceSettings(), events)]
    assert check_events(mapped, {"click"}).events == check_events(events, {"click"}).events


moments = st.datetimes(datetime(1960, 1, 1), datetime(2100, 1, 1))
epochs = st.builds(lambda at, unit: at.replace(tzinfo=UTC).timestamp() * unit, moments, st.sampled_from([1, 1e3, 1e6]))
iso = st.builds(
    lambda at, unit, end: at.isoformat(" ", unit) + end,
    moments,
    st.sampled_from(["seconds", "milliseconds", "auto"]),
    st.sampled_from(["", "Z", "+02:00"]),
)


def time_or_reason(time):
    try:
        return parse_time(time)
    except InputError as error:
        return f"time: {error}"


@given(st.lists(epochs | epochs.map(int) | iso, max_size=20))
@example([1_800_000_000, -71_952_390_998])  # 1967 in milliseconds reads as seconds before the year 1
def test_a_column_of_times_is_read_as_each_would_be_alone(times):
    mapped = map_messages(SourceSettings(), [{"time": time} for time in times])
    found = [event["time"] if isinstance(event, dict) else event.reason for (event,) in mapped]
    assert found == list(map(time_or_reason, times))


def test_the_first_and_last_dates_stay_far_off_in_any_zone():
    source = SourceSettings(type="item", map={"fields.expires": "time"}, time_zone="America/Lima")
    mapped = map_messages(source, [{"item": "a", "time": time} for time in ("9999-12-31 23:59", "0001-01-01T00:00+09")])
    late, early = check_events([event for (event,) in mapped], ()).events
    assert late.time == parse_time(late.fields["expires"]) > 1e10
    assert early.time == parse_time(early.fields["expires"]) < -1e10


def test_a_message_too_deep_to_encode_fails_alone():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    good = {"type": "click", "user": "u", "item": "a"}
    intake = check_events([e for (e,) in map_messages(SourceSettings(), [good | {"item": deep}, good])], {"click"})
    assert ([index for index, _ in intake.rejected], len(intake.events)) == ([0], 1)


def test_a_wrong_expression_is_found_before_any_message():
    with pytest.raises(InputError, match="where: 'NO_SUCH"):
        check_source(SourceSettings(where="NO_SUCH(a) > 1"))


def test_metarank():
    shared = {"timestamp": "1798891200000", "session": "s1"}
    documents = [
        {"event": "item", "id": "1", "item": "a", "fields": [{"name": "tags", "value": ["x"]}], **shared},
        {
            "event": "ranking",
            "id": "r",
            "items": [{"id": "a"}, {"id": "b"}],
            "fields": [{"name": "query", "value": "cat"}],
            **shared,
        },
        {"event": "interaction", "id": "2", "type": "click", "item": "b", "ranking": "r", "user": "u", **shared},
        {"event": "ranking", "items": ["a"]},
    ]
    time = 1798891200
    *events, broken = (event for (event,) in map_messages(SourceSettings(format="metarank"), documents))
    assert events == [
        {"type": "item", "item": "a", "time": time, "fields": {"tags": ["x"]}},
        {
            "type": "impression",
            "user": "s1",
            "items": ["a", "b"],
            "request": "r",
            "id": "r",
            "query": "cat",
            "time": time,
        },
        {"type": "click", "user": "u", "item": "b", "request": "r", "id": "2", "time": time},
    ]
    assert broken.reason == "items: must be a list of objects"


def test_gorse_with_its_feedback_types_renamed():
    source = SourceSettings(format="gorse", map={"type": "CASE WHEN type = 'star' THEN 'like' ELSE type END"})
    documents = [
        {"FeedbackType": "star", "UserId": "u", "ItemId": "a", "Timestamp": "2027-01-02T12:00:00Z"},
        {"ItemId": "a", "IsHidden": False, "Categories": ["x"], "Labels": ["y"], "Timestamp": "0001-01-01T00:00:00Z"},
        {"UserId": "u", "Labels": {"home": {"city": "Porto"}}, "Comment": ""},
    ]
    assert map_messages(source, documents) == [
        [{"type": "like", "user": "u", "item": "a", "time": 1798891200}],
        [{"type": "item", "item": "a", "fields": {"tags": ["y"], "category": ["x"], "hidden": False}}],
        [{"type": "user", "user": "u", "fields": {"home.city": "Porto"}}],
    ]
