"""The simulated shop's closed loop."""

from benchmarks.revenue import closed_loop


def test_ordering_by_value_earns_a_fifth_more_than_ordering_by_clicks():
    settings = {"embedding": {"enabled": False}}
    by_click, by_value = (closed_loop(each, 1, 600, items=60, settings=settings) for each in ("click", "value"))
    assert by_value[2] > 1.2 * by_click[2]
    assert by_value[0] < by_click[0]
