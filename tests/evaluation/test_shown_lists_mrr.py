"""The MRR of shown lists."""

import pytest

from tests.evaluation.test_evaluate import evaluated, value
from tests.serving.lists.test_reranking import cheapest_is_clicked


def test_mrr_is_of_the_whole_list():
    events = []
    for n in range(8):  # too few for the list ranker to prove itself
        items, shared = [f"i{n}-{place}" for place in range(15)], {"user": f"u{n}", "time": 1.7e9 + n}
        events += [{"type": "impression", "items": items} | shared, {"type": "click", "item": items[11]} | shared]
    table = evaluated(events).shown_lists
    assert value(table, "mrr", "logged order") == value(table, "mrr", "ours, ordered") == pytest.approx(1 / 12)


def test_a_lists_own_fields_reach_rank():
    table = evaluated(cheapest_is_clicked(200)).shown_lists
    assert min(value(table, "mrr"), value(table, "mrr", "ours, ordered")) > 0.8 > value(table, "mrr", "logged order")
