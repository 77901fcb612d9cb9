"""Retries and batching, as the client and a replay share them."""

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core import http
from freshrec.core.errors import Unavailable
from freshrec.core.intake import Receipt, Rejected


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(http, "sleep", taken.append)
    monkeypatch.setattr(http.random, "uniform", min)
    return taken


@pytest.mark.parametrize(
    ("retry_after", "busy_seconds", "expected"),
    [
        ("", 600, [1, 4, 5]),
        ("2", 0, [2, 4, 5]),
        ("60", 0, [5, 5, 5]),
        ("60", 130, [60, 60, 5, 5, 5]),
        ("Mon, 04 Jan 2027 20:00:00 GMT", 0, [1, 4, 5]),
    ],
)
def test_pauses_follow_the_server_within_limits(pauses, retry_after, busy_seconds, expected):
    busy = httpx.Response(429, headers={"Retry-After": retry_after}, json={"error": "too much"})
    with pytest.raises(Unavailable, match="429: too much"):
        http.with_retries(lambda: busy, [1, 4, 8], 5, busy_seconds)
    assert pauses == expected


@given(st.lists(st.sampled_from([b"ok", b"bad", b"a longer line"])), st.integers(1, 5), st.integers(13, 40))
def test_batches_keep_order_limits_and_positions(texts, max_events, max_bytes):
    sent = []

    def post(body, count):
        lines = body.splitlines()
        assert len(lines) == count <= max_events and len(body) <= max_bytes
        sent.extend(lines)
        rejected = [Rejected(index, "bad") for index, line in enumerate(lines) if line == b"bad"]
        return Receipt(count - len(rejected), 0, rejected)

    receipt = http.send_in_batches(map(http.Line, range(len(texts)), texts), post, max_events, max_bytes)
    assert sent == texts
    assert [index for index, _ in receipt.rejected] == [index for index, text in enumerate(texts) if text == b"bad"]
    assert receipt.accepted == len(texts) - texts.count(b"bad")
