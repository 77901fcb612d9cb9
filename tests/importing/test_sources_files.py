"""Files as people save them, read as the events that they mean."""

import gzip
import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.config import make_settings
from freshrec.core.errors import InputError
from freshrec.core.intake import Unreadable, check_events
from freshrec.importing.sources import Input, Log, sorting, tables

NOON = 1_798_891_200.0  # 2027-01-02T12:00:00Z


def log_of(*paths, **settings):
    return Log([Input(paths, make_settings({"sources": {"it": settings}}).sources["it"])])


def read(content, name="log.csv", **settings):
    """The events, with "place reason" for each row that could not be mapped."""
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    with log_of(name, **settings) as log:
        return [
            f"{batch.place(index)} {event.reason}" if isinstance(event, Unreadable) else event
            for batch in log.batches()
            for index, event in enumerate(batch.events)
        ]


def click(user, item, **more):
    return {"type": "click", "user": user, "item": item, **more}


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("user,item\n17850.0,0104257\n", {}),
        ("\ufeffuser,item\r\n17850,0104257\r\n\r\n,\r\n", {}),
        ('\n"user", "item"\r 17850 , "0104257",,\r', {}),
        ("user,item\nuser,item\n17850,0104257", {}),
        ("Sales, May\n\nuser;item\n17850,0;0104257\n", {"skip_lines": 1, "separator": ";", "decimal_comma": True}),
        ("17850::0104257\n", {"separator": "::", "columns": ["user", "item"]}),
        ("user\titem\n17850\t0104257\n".encode("utf-16"), {"separator": "\\t", "encoding": "utf-16"}),
        ("Customer ID,id\n17850,0104257\n", {"map": {"user": "Customer ID", "item": "id"}}),
        ("a,b,item\n,17850.0,0104257\n", {"map": {"user": "COALESCE(a, b)"}}),
        ("user,item,n\n17850,0104257,10\n1,2,9\n", {"where": "n >= 10 AND item LIKE '0%'"}),
        ("user,item,a,b\n17850,0104257,10,9\n1,2,9,10\n", {"where": "a > b"}),
        ("user,item,n\n17850,0104257,2.0\n1,2,3\n", {"where": "n IN (1, 2)"}),
        ("user,item,ok\n17850,0104257,True\n1,2,False\n", {"where": "ok"}),
        ("user,item,bot\n17850,0104257,no\n1,2,yes\n", {"where": "NOT bot"}),
        ("user,item,ok\n17850,0104257,TRUE\n1,2,FALSE\n", {"where": "ok = true"}),
    ],
)
def test_one_click_however_it_is_saved(content, settings):
    assert read(content, type="click", **settings) == [click("17850", "0104257")]


def test_a_bad_row_is_named_by_its_line_and_the_rest_are_kept():
    content = 'user,item,n\nu1,"two\nlines",1\nu2,a\n\nu3,a,many\n1.5E+15,a,1\nu4,"a"b,1\nu5,5" nail,1\n'
    assert [e if isinstance(e, dict) else e.partition(";")[0] for e in read(content, type="click", where="n > 0")] == [
        click("u1", "two\nlines"),
        "log.csv:4 row: has 2 cells for 3 columns",
        "log.csv:6 where: n is 'many', not a number",
        "log.csv:7 user: '1.5E+15' is an id that a spreadsheet has rounded",
        "log.csv:8 row: ',' expected after '\"'",
        click("u5", '5" nail'),
    ]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("user::item\nu::a\n", {}, "--separator"),
        ("user,item\nu,a\n", {"map": {"user": "usr"}}, "log.csv: unknown column 'usr'; did you mean 'user'"),
        ("user,item\nu,a\n", {"type": None}, "--type click"),
        ("user,item\nu,caf\xe9\n".encode("cp1252"), {}, "--encoding"),
        ('user,item\nu,"a\nu,b\nu,c\n', {}, "line 2: a quote opens"),
        ("user,item,n\nu,a,1\n", {"where": "n > AVG(n)"}, "other rows"),
        ("user,item,n\nu,a,1\n", {"where": "n >"}, "nor SQL"),
        ("user,item,n\nu,a,1\n", {"where": "n + 1"}, "not a condition"),
        ("user,user,item\nu,v,a\n", {"map": {"user": "user"}}, "did you mean 'user_"),
        ("user,item\nu,a\n", {"format": "parquet"}, "log.csv: "),
        ("", {"time_zone": "Lisbon"}, "did you mean 'Europe/Lisbon'"),
        ("", {"map": {"title": "name"}}, "mapped as 'fields.title'"),
    ],
)
def test_a_fault_of_the_whole_file_names_its_cause(content, settings, message):
    with pytest.raises(InputError, match=message):
        read(content, **{"type": "click"} | settings)


def test_an_expression_that_fails_on_most_rows_stops_the_reading(monkeypatch):
    monkeypatch.setattr("freshrec.importing.sources.mapped_file._MOST_FAILURES", 10)
    with pytest.raises(InputError, match="too many rows"):
        read("user,item\n" + "u,a\n" * 50, type="click", map={"position": "CAST(item AS INT)"})


def test_fields_are_numbers_flags_lists_or_text_by_their_cells():
    content = 'item,t,price,zip,code,sale,tags,genres,gone\na,1984,4.50,01234,12,TRUE,"[""x"",""y""]",p|q,NULL\n'
    fields = {name: name for name in ("price", "zip", "sale", "tags", "gone")}
    fields |= {"title": "t", "code": "CAST(code AS TEXT)", "genres": "STRING_TO_ARRAY(genres, '|')"}
    assert read(content, type="item", map={"fields": fields})[0]["fields"] == {
        "title": "1984",
        "price": 4.5,
        "zip": "01234",
        "code": "12",
        "sale": True,
        "tags": ["x", "y"],
        "genres": ["p", "q"],
    }


def test_what_may_be_misread_is_noted():
    Path("log.csv").write_text("user,item,fields.price,timestamp\nNA,a,15%,1\n")
    with log_of("log.csv", type="click") as log:
        log.read()
    assert list(log.unused) == ["timestamp"]
    for words in ("'NA' is taken as an id", "'15%' is taken as text", "1 events have no time"):
        assert any(words in note for note in log.notes)


@pytest.mark.parametrize(
    ("cell", "settings"),
    [
        ("1798891200", {"time_zone": "Asia/Tokyo"}),
        ("1798891200000.0", {}),
        ("1798891200000000000", {}),
        ("2027-01-02 12:00:00 UTC", {"time_zone": "Asia/Tokyo"}),
        ("2027-01-02T13:00:00+01:00", {"time_zone": "Asia/Tokyo"}),
        ("2027-01-02 21:00:00", {"time_zone": "Asia/Tokyo"}),
        ("02/01/2027 09:00", {"time_zone": "America/Sao_Paulo", "time_format": "%d/%m/%Y %H:%M"}),
        ("20270102120000", {"time_format": "%Y%m%d%H%M%S"}),
    ],
)
def test_one_moment_however_it_is_written(cell, settings):
    assert read(f"user,item,time\nu,a,{cell}\n", type="click", **settings) == [click("u", "a", time=NOON)]


def test_an_unlikely_time_and_text_among_numbers_are_noted():
    Path("log.csv").write_text("item,time,fields.price\na,2027-01-02,1\nb,12,2\nc,2027-01-02,about 3\n")
    with log_of("log.csv", type="item") as log:
        log.read()
    assert log.notes[0].startswith("log.csv:3: the time is read as 1970") and "'about 3'" in log.notes[1]


def test_since_is_included_and_until_is_not_in_the_source_s_zone():
    content = "user,item,time\n" + "".join(f"u,{day},2027-01-0{day} 00:00:00\n" for day in range(1, 5))
    events = read(content, type="click", since="2027-01-02", until="2027-01-04", time_zone="Asia/Tokyo")
    assert [event["item"] for event in events] == ["2", "3"]


def test_json_lines_keep_their_types_their_nulls_and_their_line_numbers():
    update = {"type": "item", "item": "007", "fields": {"price": None, "code": "12"}}
    lines = [json.dumps(update), "", "{broken", json.dumps(click(7, "7.0")), "3"]
    first, broken, second, number = read(gzip.compress("\n".join(lines).encode()), "log.jsonl.gz")
    assert (first, second) == (update, click("7", "7.0"))
    assert broken.startswith("log.jsonl.gz:3 json:") and number.startswith("log.jsonl.gz:5 event: must be an object")


def test_a_json_array():
    assert read(json.dumps([click("u", "a"), 1], indent=2), "log.json") == [
        click("u", "a"),
        "log.json entry 2 event: must be an object, not int",
    ]


def test_parquet_s_own_types():
    columns = {
        "user": [17850.0, float("nan")],
        "item": [Decimal(10**19), Decimal(2)],
        "at": [datetime(2027, 1, 2, 21), datetime(2027, 1, 2, 22)],
        "page": [{"device": "phone", "width": None}, None],
        "unused": [b"\xff", None],
        "kind": pl.Series(["click", "click"], dtype=pl.Categorical),
    }
    pl.DataFrame(columns).write_parquet("log.parquet")
    maps = {"type": "kind", "time": "at", "context": "page"}
    raws = read(None, "log.parquet", map=maps, time_zone="Asia/Tokyo", where="at > '2027-01-01'")
    intake = check_events(raws, {"click"})
    assert [(e.user, e.item, e.time, e.context) for e in intake.events[:1]] == [
        ("17850", str(10**19), NOON, {"device": "phone"})
    ]
    assert intake.events[1].user.startswith("(anonymous)")


def test_a_folder_and_a_glob_are_merged_by_time_with_the_catalogue_first():
    Path("logs/may").mkdir(parents=True)
    Path("logs/may/a.csv").write_text("type,user,item,time\nclick,u,3,30\nclick,u,4,\nclick,u,1,10\n")
    Path("logs/b.tsv").write_text("type\tuser\titem\ttime\nclick\tu\t2\t20\n")
    Path("logs/z.jsonl").write_text('{"type": "item", "item": "0"}\n')
    Path("logs/_SUCCESS").touch()
    with log_of("logs", "logs/*.tsv") as log:
        assert [event["item"] for batch in log.batches() for event in batch.events] == list("01234")
    with pytest.raises(InputError, match="no such file"):
        log_of("logs/*.parquet")


@given(st.lists(st.lists(st.integers(0, 6), max_size=30), min_size=1, max_size=3), st.sampled_from([1, 400, 1500]))
def test_a_log_larger_than_memory_comes_in_stable_time_order(monkeypatch, files, run_bytes):
    monkeypatch.setattr(sorting, "RUN_BYTES", run_bytes)
    monkeypatch.setattr(sorting, "PAGES_A_RUN", 3)
    monkeypatch.setattr(tables, "CHUNK_ROWS", 10)
    for number, times in enumerate(files):
        rows = (f"u{number},{row},{NOON + time}\n" for row, time in enumerate(times))
        Path(f"{number}.csv").write_text("user,item,time\n" + "".join(rows))
    with log_of(*(f"{number}.csv" for number in range(len(files))), type="click") as log:
        found = [(e["time"] - NOON, e["user"], int(e["item"])) for batch in log.batches(7) for e in batch.events]
    assert found == sorted((t, f"u{n}", row) for n, times in enumerate(files) for row, t in enumerate(times))


def test_gorse_s_csv_export():
    content = "item_id,is_hidden,categories,time_stamp,labels,description\n"
    content += '7,true,x|y,2027-01-02 20:00:00 +0800 CST,"{""genre"":[""noir""]}",Plot\n8,false,,,p|q,\n'
    first, second = (event.fields for event in check_events(read(content, format="gorse"), ()).events)
    assert first == {
        "genre": ["noir"],
        "category": ["x", "y"],
        "description": "Plot",
        "hidden": True,
        "published": "2027-01-02T20:00:00+0800",
    }
    assert second == {"tags": ["p", "q"], "hidden": False}
