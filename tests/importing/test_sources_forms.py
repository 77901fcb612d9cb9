"""Each ordinary form of a file gives the clean file's events, or a message that names what is ambiguous."""

import csv
import io
import json
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec.core.errors import InputError
from freshrec.core.intake import Unreadable, check_events
from freshrec.core.settings.sources import SourceSettings
from freshrec.core.times import parse_time
from freshrec.importing.sources import Input, Log, map_messages, tables


def read(content, name="log.csv", **source):
    if content is not None:
        Path(name).write_bytes(content.encode())
    with Log([Input([name], SourceSettings(**source), ["click", "purchase", "Share"])]) as log:
        return [event for batch in log.batches() for event in batch.events]


def table(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def field(cells, name="x", separator=",", **source):
    """The values that a column of cells gives to a field."""
    content = table([["item", f"fields.{name}"], *enumerate(cells)], separator)
    return [event.get("fields", {}).get(name) for event in read(content, type="item", **source)]


def times(cells, **source):
    events = read(
        table([["user", "item", "time"], *(("u", n, c) for n, c in enumerate(cells))]), type="click", **source
    )
    return [event["time"] for event in sorted(events, key=lambda event: int(event["item"]))]


@pytest.mark.parametrize(
    "content",
    [
        "Type;User;Item\nClick;17850;a,b\n",
        "TYPE\tUSER\tITEM\nCLICK\t17850\ta,b\n",
        "type|user|item\nclick|17850|a,b\n",
        "sep=;\ntype;user;item\nclick;17850;a,b\n",
        'Views, week 3\n\ntype,user,item\nclick,"17,850","a,b"\n',
        'Item report,,\n,,\nWho,,What\ntype,user,item\nclick,1.7850E+04,"a,b"\n',
        "# Exported: today\ntype;user;item\nclick;17850;a,b\n",
        "'type','user','item'\n'click','17850','a,b'\n",
    ],
)
def test_separators_quotes_titles_and_case_need_no_flags(content):
    assert read(content) == [{"type": "click", "user": "17850", "item": "a,b"}]


def test_an_id_that_was_formatted_as_a_number_is_never_a_second_user():
    content = "user;item\n17\u00a0850;002.638.500\n\uff11\uff17\uff18\uff15\uff10;002.638.500\n17.850;a\n"
    *events, dotted = read(content, type="click")
    assert events == [{"type": "click", "user": "17850", "item": "002.638.500"}] * 2
    assert dotted.reason.startswith("user: '17.850' may be a number with thousands points")
    assert read(content, type="click", map={"user": "REPLACE(user, '.', '')"})[2]["user"] == "17850"
    assert read(content, type="click", map={"user": "CAST(user AS TEXT)"})[2]["user"] == "17.850"


def test_quotes_escaped_with_a_backslash():
    content = 'item,fields.title,fields.size\na,"The \\"big\\" lamp, red",\\N\nb,"A \\"small\\" one, blue",3\n'
    fields = [event["fields"] for event in read(content, type="item")]
    assert fields == [{"title": 'The "big" lamp, red'}, {"title": 'A "small" one, blue', "size": 3}]


words = st.sampled_from(["a", "it's", "'90s", "x|y|z", "p;q", "a, b", '5" nail', "C:\\dir", "http://x/", "two\nlines"])


@settings(max_examples=40)
@given(st.lists(st.lists(words, min_size=1, max_size=3).map(" ".join), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_text_survives_whatever_marks_it_holds(titles, separator):
    assert field(titles, "title", separator) == titles


def test_a_row_of_data_is_not_taken_for_the_header():
    with pytest.raises(InputError, match="the columns are 'kind', 'sku'"):
        read("kind,sku\nitem,a\nitem,b\n", type="item")


def test_a_column_in_another_case_is_an_event_s_own_only_if_the_header_is():
    (event,) = read("ID,who,sku,Time\n1,u,a,2027-01-02\n", type="Share", map={"user": "WHO", "item": "sku"})
    assert event == {"type": "Share", "user": "u", "item": "a", "time": parse_time("2027-01-02")}


def test_a_row_of_totals_is_no_item():
    first, total = read("item,fields.price\na,2\nTotal,2\n", type="item")
    assert first["item"] == "a" and total == Unreadable(tables.TOTALS, "Total,2")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,200.50", "$18.50", "12,000"], [1200.5, 18.5, 12000]),
        (["1.200", "18,50", "1.234.567,8"], [1200, 18.5, 1234567.8]),
        (["1.200", "0.750"], [1.2, 0.75]),
        (["1.200", "3"], [1.2, 3]),
        (["$1,200", "$3"], [1200, 3]),
        (["1\u00a0200,50 €", "R$ 3,5", "7 EUR"], [1200.5, 3.5, 7]),
        (["(0.75)", "0.75-", "\u22120.75", "-$0.75", "\uff11\uff12\uff0e\uff15"], [-0.75] * 4 + [12.5]),
        (["1'200.5", "1,20,000", "#DIV/0!"], [1200.5, 120000, None]),
        (["1,2", "1,2,3", "4"], ["1,2", "1,2,3", 4]),
        (["red", "blue", "1,200"], ["red", "blue", "1,200"]),
        (["1.2.3", "01234", "15%"], ["1.2.3", "01234", "15%"]),
    ],
)
def test_a_column_s_numbers(cells, values):
    assert field(cells) == values


@pytest.mark.parametrize(
    ("cells", "separator", "message", "with_comma", "with_point"),
    [
        (["3", "1,200"], ",", "'1,200' on line 3 does not show which mark", 1.2, 1200),
        (["3", "1.200"], ";", "'1.200' on line 3 does not show which mark", 1200, 1.2),
        (["4.5", "4,5", "1.200"], ",", "has both '4.5' on line 2 and '4,5' on line 3", 1200, 1.2),
    ],
)
def test_an_ambiguous_number_stops_until_a_flag_settles_it(cells, separator, message, with_comma, with_point):
    with pytest.raises(InputError, match=f"{message}.*--decimal-comma"):
        field(cells, separator=separator)
    assert field(cells, separator=separator, decimal_comma=True)[-1] == with_comma
    assert field(cells, separator=separator, decimal_comma=False)[-1] == with_point


def test_another_column_settles_the_layout_and_expressions_follow_it():
    content = "item;stock;price\na;1.500;2,5\nb;3;1.000\n"
    events = read(content, type="item", where="price < 3", map={"fields.stock": "stock"})
    assert [event["fields"] for event in events] == [{"stock": 1500}]


@settings(max_examples=25)
@given(st.lists(st.integers(-(10**9), 10**9), max_size=6), st.sampled_from([",.", ".,", " ,", "'."]), st.integers(2, 9))
def test_numbers_come_back_wherever_the_chunks_end(monkeypatch, whole, marks, chunk_rows):
    monkeypatch.setattr(tables, "CHUNK_ROWS", chunk_rows)
    cells = [f"{number:,}".translate(str.maketrans(",.", marks)) for number in [1200, *whole, 18.5]]
    assert field(cells) == [1200, *whole, 18.5]


@pytest.mark.parametrize(
    "cell",
    [
        "25/12/2026 22:05",
        "12/25/26 10:05 PM",
        "25.12.2026, 22:05:00",
        "2026/12/25 22:05",
        "2026-12-25 10:05 pm",
        "Dec 25, 2026 10:05 PM",
        "25th December 2026 at 22:05",
        "25-Dec-26 22:05",
        "Fri, 25 Dec 2026 22:05:00 GMT",
        "25/Dec/2026:23:05:00 +0100",
        "46381.9201388889",
    ],
)
def test_one_time_however_people_write_it(cell):
    assert times([cell]) == [parse_time("2026-12-25T22:05")]


@settings(max_examples=25)
@given(
    st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)), max_size=5),
    st.sampled_from(["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%m.%d.%Y %H:%M", "%d-%m-%Y %H:%M", "%B %d, %Y %H:%M"]),
)
def test_the_last_row_may_be_the_one_that_shows_the_month(monkeypatch, moments, layout):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 2)
    moments = [each.replace(second=0, microsecond=0, tzinfo=UTC) for each in [*moments, datetime(2026, 12, 25)]]
    assert times([each.strftime(layout) for each in moments]) == [each.timestamp() for each in moments]


def test_an_ambiguous_date_stops_until_a_flag_settles_it():
    with pytest.raises(InputError, match=r"log.csv: time: '03/12/2026' on line 2 .* which is the month.*--day-first"):
        times(["03/12/2026"])
    with pytest.raises(InputError, match="has both"):
        times(["25/12/2026", "12/25/2026", "03/12/2026"])
    assert times(["03/12/2026"], day_first=True) == times(["12/03/2026"], day_first=False) == times(["2026-12-03"])


def test_a_message_is_read_alone():
    documents = [{"time": "25/12/2026"}, {"time": "03/12/2026"}]
    (clear,), (ambiguous,) = map_messages(SourceSettings(), documents)
    assert clear == {"time": parse_time("2026-12-25")} and ambiguous.reason.startswith("time: '03/12/2026'")
    assert map_messages(SourceSettings(day_first=True), documents)[1] == [{"time": parse_time("2026-12-03")}]


def test_small_times_count_seconds_if_one_is_no_likely_date(monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 1)
    assert times([46381, 90000]) == [46381, 90000]


def test_dates_in_any_field():
    assert field(["25/03/2026", "2/1/2026 9:30", "2026-04-01"]) == ["2026-03-25", "2026-01-02T09:30:00", "2026-04-01"]
    assert field(["25 Mar 2026 09:00"], time_zone="Asia/Tokyo") == ["2026-03-25T00:00:00.000Z"]
    assert field(["01/02/2026"], time_format="%d/%m/%Y") == ["2026-02-01T00:00:00.000Z"]
    assert field(["S/M", "L", "10/12/14"]) == ["S/M", "L", "10/12/14"]
    assert field([47848, 46381.5], "release_date") == ["2030-12-31", "2026-12-25T12:00:00"]
    assert field([47848], "price") == [47848] and field([47848, 3], "added") == [47848, 3]
    assert field([47848], "expires") == ["2030-12-31T00:00:00.000Z"]
    assert field([1999, 20261225], "published") == ["1999-01-01T00:00:00.000Z", "2026-12-25T00:00:00.000Z"]
    kept = read("item,x\na,01/02/2026\n", type="item", map={"fields.x": "CAST(x AS TEXT)"})
    assert kept[0]["fields"] == {"x": "01/02/2026"}


def test_the_fields_of_json_lines_are_read_as_columns():
    written = [
        {"category": " sea ", "price": float("nan"), "sold": {"on": "03/12/2026"}, "code": "12", "expires": 47848},
        {"category": "cafe\u0301", "price": "$1,200.50", "sold": {"on": "25/12/2026"}, "gone": None, "size": 1.234},
    ]
    content = "".join(json.dumps({"type": "item", "item": "a", "fields": each}) + "\n" for each in written)
    assert [event["fields"] for event in read(content, "log.jsonl")] == [
        {"category": "sea", "sold": {"on": "2026-12-03"}, "code": "12", "expires": "2030-12-31"},
        {"category": "caf\u00e9", "price": 1200.5, "sold": {"on": "2026-12-25"}, "gone": None, "size": 1.234},
    ]


def test_only_the_rows_with_untidy_text_change():
    titles = ["Tea", " Tea\u00a0cups ", "Pot"]
    content = "\n".join(json.dumps({"item": "a", "fields": {"title": title}}) for title in titles)
    assert [event["fields"]["title"] for event in read(content, "log.jsonl", type="item")] == ["Tea", "Tea cups", "Pot"]


def test_a_hyphen_subtracts_unless_it_is_in_a_name():
    maps = {"user": "user-id", "position": "position-1", "context.gap": "a-b"}
    row = {"user-id": "u", "item": "a", "position": 3, "a": 5, "b": 1}
    expected = [{"type": "click", "user": "u", "item": "a", "position": 2, "context": {"gap": 4}}]
    assert read(table([row, row.values()]), type="click", map=maps) == expected
    assert read(json.dumps(row), "log.jsonl", type="click", map=maps) == expected
    assert map_messages(SourceSettings(map={"position": "position-1"}), [{"position": 3}]) == [[{"position": 2}]]


def workbook(**sheets):
    with xlsxwriter.Workbook("log.xlsx", {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)


def test_a_workbook():
    header = ["Item", "Time", "fields.price", "fields.sale", "fields.since"]
    rows = [[17850, datetime(2026, 12, 3, 10), 1.234, True, date(2026, 1, 2)], ["007", None, "$1,200"], [2.0**60]]
    workbook(Items=[["Stock list"], [], header, *rows], Empty=[])
    first, second, rounded = sorted(read(None, "log.xlsx", type="item"), key=lambda each: isinstance(each, Unreadable))
    fields = {"price": 1.234, "sale": True, "since": "2026-01-02"}
    assert first == {"type": "item", "item": "17850", "time": parse_time("2026-12-03T10:00"), "fields": fields}
    assert second == {"type": "item", "item": "007", "fields": {"price": 1200}}
    assert "a spreadsheet has rounded" in rounded.reason


def test_a_workbook_with_several_sheets_needs_one_named():
    workbook(May=[["item"], ["a"]], June=[["item"], ["b"]])
    with pytest.raises(InputError, match="has the sheets 'May', 'June'; name one with --sheet"):
        read(None, "log.xlsx", type="item")
    assert read(None, "log.xlsx", type="item", sheet="June") == [{"type": "item", "item": "b"}]
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read("item\na\n", "log.xlsx", type="item")


def test_rows_with_no_user_share_one_only_within_a_request():
    content = "type,user,item,request\nimpression,,a,r\nclick,,a,r\nclick,,a,s\nclick,,a,\nclick,,a,\nclick,u,a,r\n"
    users = [event["user"] for event in read(content + "item,,a,\n")[:-1]]
    assert users[0] == users[1] and len(set(users)) == 5 and users[-1] == "u"
    assert check_events(read("type,user\ndelete_user,\n"), ()).rejected == [(0, "user: is missing")]


def test_a_user_column_that_is_not_mapped_makes_no_anonymous_rows():
    content = "customer_id,item\n7,a\n"
    assert check_events(read(content, type="click"), ["click"]).rejected == [(0, "user: is missing")]
    assert read(content, type="click", map={"user": "NULL"})[0]["user"].startswith("(anonymous)")


def test_metarank_keeps_the_fields_of_a_ranking_s_items():
    items = [{"id": "a", "fields": [{"name": "price", "value": 71}]}, {"id": "b"}]
    (event,) = read(json.dumps({"event": "ranking", "user": "u", "items": items}), "log.jsonl", format="metarank")
    assert event["items"] == [{"item": "a", "fields": {"price": 71}}, "b"]


def test_nested_fields_from_a_column_a_cell_or_a_struct():
    (event,) = read('item,fields.stock.north,fields.size\na,3,"{""cm"": 4}"\n', type="item")
    assert event["fields"] == {"stock.north": 3, "size": {"cm": 4}}
    pl.DataFrame({"item": ["a"], "stock": [{"north": 3}]}).write_parquet("log.parquet")
    assert read(None, "log.parquet", type="item", map={"fields.stock": "stock"})[0]["fields"] == {"stock.north": 3}
