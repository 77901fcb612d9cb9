"""Polars, pandas and Arrow tables mean what their rows mean as dicts."""

from datetime import UTC, datetime, timedelta, timezone

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.support import T0, ingested, item

MOMENT = datetime.fromtimestamp(T0 + 0.25, UTC)


@pytest.fixture(params=[pl.DataFrame, pd.DataFrame, pa.table], ids=["polars", "pandas", "arrow"])
def table(request):
    return request.param


@pytest.mark.parametrize(
    "time", [MOMENT, MOMENT.replace(tzinfo=None), MOMENT.astimezone(timezone(timedelta(hours=9))), T0 * 1000 + 250]
)
def test_a_missing_cell_spoils_only_its_row_and_leaves_ids_and_times_alone(table, time):
    recommender = ingested([], clock="events")
    columns = {
        "type": ["click"] * 3,
        "user": [17850, None, 17850],
        "item": ["007", "a", "b"],
        "time": [time, time, None],
    }
    receipt = recommender.ingest(table(columns))
    assert (receipt.accepted, receipt.rejected) == (2, [(1, "user: is missing")])
    history = recommender.user("17850")["history"]
    assert [(entry["item"], entry["time"]) for entry in history] == [("007", T0 + 0.25), ("b", T0 + 0.25)]


def test_list_and_struct_columns_are_baskets_and_fields(table):
    recommender = ingested([item("b", price=2)])
    fields = [{"price": 1, "tags": ["x"]}, {"tags": ["y"]}]
    recommender.ingest(table({"type": ["item", "item"], "item": ["a", "b"], "fields": fields}))
    recommender.ingest(table({"type": ["purchase"], "user": ["u"], "items": [["a", "b"]]}))
    assert [recommender.item(name)["fields"] for name in "ab"] == [fields[0], {"price": 2, "tags": ["y"]}]
    assert [recommender.item(name)["counts"] for name in "ab"] == [{"purchase": 1}] * 2


def test_an_empty_table_is_no_error(table):
    receipt = ingested([]).ingest(table({"type": [], "user": []}))
    assert (receipt.accepted, receipt.rejected) == (0, [])
