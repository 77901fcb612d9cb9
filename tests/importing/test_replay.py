"""`freshrec replay` into a data folder."""

import gzip
import json
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from freshrec.cli import main
from freshrec.core.config import load_settings
from freshrec.core.intake import Receipt, check_events, encode_events
from freshrec.core.settings import Settings
from freshrec.core.settings.sources import SourceSettings
from freshrec.core.times import parse_time
from freshrec.importing import pacing, sources
from freshrec.importing.replay import Options, Replay
from freshrec.importing.sources import Input, Log
from freshrec.importing.sources.span import Span
from freshrec.importing.target_protocol import Target
from freshrec.importing.targets import open_target
from freshrec.streams.runtime.embedded import EmbeddedRuntime

START = 1_600_000_000
HEADER = "user,item,time\n"


def replay(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(main, ["replay", *arguments], input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def clicks(*logs, more=()):
    return replay(*logs, "--to", "data", "--type", "click", *more)


def rows(*seconds, user="u"):
    return "".join(f"{user},a{second},{START + second}\n" for second in seconds)


def logged():
    """What reached the folder's log, duplicates included."""
    with EmbeddedRuntime(Settings(), "data") as runtime:
        return [event for events in runtime.log.replay() for event in events]


def logged_items():
    return [event.item for event in logged()]


class Crash(Exception):
    pass


class Memory(Target):
    """Stores marks, and crashes just before or just after storing a chosen batch."""

    batch_events = 3

    def __init__(self, records):
        self.records, self.events, self.marks, self.steps_left = Path(records), [], {}, -1

    def step(self):
        self.steps_left -= 1
        if self.steps_left == -1:
            raise Crash

    def send(self, events, place, mark):
        self.step()
        self.events += events
        self.marks.update([mark])
        self.step()
        return Receipt(len(events))

    def reached(self, name):
        return self.marks.get(name, 0)

    def take(self, *paths, **options):
        with Log([Input(paths, SourceSettings(type="click"))]) as log:
            Replay(log, self, Options(**options)).run()
        return self.events


def test_repeating_sends_nothing_even_under_another_name_or_zipped():
    Path("a.csv").write_text(HEADER + rows(2, 1, 1))
    assert "3 accepted, 0 rejected" in clicks("a.csv")
    Path("b.csv.gz").write_bytes(gzip.compress(Path("a.csv").read_bytes()))
    assert "0 accepted, 0 rejected, 2 files sent before" in clicks("a.csv", "b.csv.gz")
    assert logged_items() == ["a1", "a1", "a2"]
    assert "0 accepted, 0 rejected, 3 duplicates" in clicks("a.csv", more=["--again"])


def test_a_folder_that_gains_a_file_and_a_file_that_grows():
    Path("days").mkdir()
    Path("days/2.csv").write_text(HEADER + rows(5) + "u,a6")
    assert "1 accepted, 1 rejected" in clicks("days")
    Path("days/1.csv").write_text(HEADER + rows(1))
    Path("days/2.csv").write_text(HEADER + rows(5, 6, 4))
    clicks("days")
    assert logged_items() == ["a5", "a1", "a4", "a6"]


def test_rows_that_two_exports_share_count_once():
    Path("monday.csv").write_text(HEADER + rows(1, 2, 2))
    Path("tuesday.csv").write_text(HEADER + rows(2, 3, 2))
    assert "4 accepted, 0 rejected, 2 duplicates" in clicks("monday.csv", "tuesday.csv")


def test_equal_rows_with_no_time_all_count():
    Path("monday.csv").write_text("user,item\nu,a\nu,a\n")
    Path("tuesday.csv").write_text("user,item\nu,a\n")
    assert "3 accepted" in clicks("monday.csv", "tuesday.csv")


def test_a_wider_window_sends_only_the_rest():
    Path("a.csv").write_text(HEADER + rows(1, 2, 3))
    clicks("a.csv", more=["--since", str(START + 2), "--until", str(START + 3)])
    clicks("a.csv")
    assert logged_items() == ["a2", "a1", "a3"]


def test_rows_of_an_unknown_type_are_sent_once_the_config_names_it():
    Path("a.csv").write_text("type,user,item\nclick,u,a\nshare,u,b\n")
    assert "rejected 1: type: unknown event type 'share'" in replay("a.csv", "--to", "data")
    Path("freshrec.toml").write_text("feedback.share = 2")
    replay("a.csv", "--to", "data")
    assert logged_items() == ["a", "b"]


def test_a_wiped_folder_gets_everything_again_even_if_the_records_survive():
    Path("a.csv").write_text(HEADER + rows(1))
    clicks("a.csv")
    shutil.move("data", "old")
    shutil.copytree("old/replays", "data/replays")
    assert "1 accepted" in clicks("a.csv")


@given(
    st.lists(st.lists(st.integers(0, 4), max_size=6), min_size=2, max_size=3), st.lists(st.integers(0, 5), max_size=2)
)
def test_each_row_arrives_once_whenever_it_crashes_and_though_a_file_is_added(files, crashes):
    paths = [f"{number}.csv" for number in range(len(files))]
    for path, seconds in zip(paths, files, strict=True):
        Path(path).write_text(HEADER + rows(*seconds, user=path))
    target = Memory(tempfile.mkdtemp(dir="."))
    for steps in crashes:
        target.steps_left = steps
        with suppress(Crash):
            target.take(*paths[1:])
    target.steps_left = -1
    events = target.take(*paths)
    expected = Counter((path, f"a{second}") for path, seconds in zip(paths, files, strict=True) for second in seconds)
    assert Counter((event["user"], event["item"]) for event in events) == expected
    assert len({event["id"] for event in events}) == len(events)


def test_ids_do_not_depend_on_how_the_sort_cuts_the_log(monkeypatch):
    Path("a.csv").write_text(HEADER + rows(*[1, 2, 1] * 10))
    whole = Memory("first").take("a.csv")
    monkeypatch.setattr(sources.sorting, "RUN_BYTES", 1)
    monkeypatch.setattr(sources.tables, "CHUNK_ROWS", 7)
    assert Memory("second").take("a.csv") == whole


def test_ids_and_checkpoints_are_those_of_format_1():
    """The id and the hash of the settings were recorded with the first release."""
    Path("a.csv").write_text("user,item,time\n17850.0,café,2026-01-02 10:00:00\n")
    with Log([Input(["a.csv"], SourceSettings(type="click", decimal_comma=False))]) as log:
        Replay(log, target := Memory("records")).run()
    assert target.events[0]["id"] == "13861811940326841957"
    (record,) = (msgspec.msgpack.decode(path.read_bytes()) for path in Path("records").iterdir())
    assert record["confirmed"][0]["recipe"] == 1753817943737643068 and record["witnesses"] == [["user", "17850"]]


def test_a_type_that_was_refused_for_its_letter_case_is_sent_once_it_is_known():
    Path("a.csv").write_text("type,user,item\nshare,u,a\nShare,u,b\n")
    Path("freshrec.toml").write_text("feedback.share = 2")
    with Log([Input(["a.csv"])]) as log, open_target("data", load_settings()) as target:
        assert Replay(log, target).run().rejected == 1
    replay("a.csv", "--to", "data")
    assert logged_items() == ["a", "b"]


def test_values_and_a_list_s_fields_come_from_columns_from_entries_and_from_an_export():
    Path("a.csv").write_text('type,user,item,value,quantity\npurchase,u,a,"$1,200.50",2\n')
    events = [
        {"type": "purchase", "user": "u", "item": "a", "value": 1200.5, "quantity": 2},
        {"type": "purchase", "user": "u", "items": [{"item": "a", "value": 19, "quantity": 2}, "b"]},
        {"type": "impression", "user": "u", "items": [{"item": "a", "fields": {"price": 71}}, "b"]},
    ]
    Path("b.jsonl").write_text("\n".join(map(json.dumps, events[1:])))
    Path("export.jsonl").write_bytes(encode_events(check_events(events, ["purchase"]).events))
    for logs in (["a.csv", "b.jsonl"], ["export.jsonl"]):
        assert list(map(json.loads, replay(*logs, "--dry-run").splitlines()[:3])) == events


def test_a_rejection_is_kept_with_its_file_and_line():
    Path("a.csv").write_text(HEADER + rows(1) + "u,,5\n")
    assert "rejected 1: item: is missing (first at a.csv:3)" in clicks("a.csv")
    with EmbeddedRuntime(Settings(), "data") as runtime:
        assert [rejection.place for rejection in runtime.store.rejections()] == ["a.csv:3"]


def test_a_log_with_nothing_valid_fails_each_time():
    Path("a.csv").write_text(HEADER + "u,a,yesterday\n")
    for _ in range(2):
        assert "no event was valid: time:" in replay("a.csv", "--to", "data", "--type", "click", status=1)


def test_a_dry_run_of_standard_input_shows_events_columns_and_reasons():
    table = "who;item;time;note\n7.0;a;2027-01-02;x\n8;a;soon;x\n9;a;later;x\n"
    output = replay("-", "--dry-run", "--type", "view", "--separator", ";", "--map", "user=who", stdin=table)
    assert json.loads(output.splitlines()[0]) == {
        "type": "view",
        "user": "7",
        "item": "a",
        "time": "2027-01-02T00:00:00.000Z",
    }
    assert "unused columns: note" in output and "rejected 2: time: 'soon'" in output
    assert not list(Path().iterdir())


def test_the_config_s_sources_are_read_together_and_flags_override_them():
    Path("films.dat").write_text("a1::Noir|Crime\n")
    Path("views.csv").write_text(HEADER + rows(1))
    Path("freshrec.toml").write_text("""
        data = "data"
        sources.views = {paths = ["views.csv"], type = "view", since = 2020-01-01}
        [sources.films]
        paths = ["*.dat"]
        type = "item"
        separator = "::"
        columns = ["item", "genres"]
        map.fields.tags = "STRING_TO_ARRAY(genres, '|')"
    """)
    replay()
    assert [(event.type, event.fields) for event in logged()] == [("item", {"tags": ["Noir", "Crime"]}), ("view", None)]
    assert "types: 1 like" in replay("--source", "views", "--type", "like", "--dry-run")
    assert "did you mean 'views'" in replay("--source", "view", status=1)


def test_a_snapshot_hides_what_is_missing_and_shows_what_returns():
    def visible_after(content, status=0):
        Path("items.csv").write_text("item,fields.price\n" + content)
        replay("items.csv", "--to", "data", "--type", "item", "--snapshot", status=status)
        with EmbeddedRuntime(Settings(), "data") as runtime:
            return sorted(runtime.visible_items())

    assert visible_after("a,1\nb,2\n") == ["a", "b"]
    assert visible_after("a,1\nc,3\n") == ["a", "c"]
    assert visible_after("a,1\nb,2\n") == ["a", "b"]
    assert visible_after("", status=1) == visible_after("a,1\nb,2,3\n", status=1) == ["a", "b"]


def test_a_snapshot_shows_a_returning_item_even_if_its_row_has_an_old_time():
    def visible_after(*items):
        Path("items.csv").write_text("item,time\n" + "".join(f"{item},{START}\n" for item in items))
        replay("items.csv", "--to", "data", "--type", "item", "--snapshot")
        with EmbeddedRuntime(Settings(), "data") as runtime:
            return sorted(runtime.visible_items())

    assert visible_after("a", "b") == ["a", "b"]
    assert visible_after("a") == ["a"]
    assert visible_after("b", "a") == ["a", "b"]


@pytest.fixture
def clock(monkeypatch):
    """Stands still at 2,000,000,000 but for sleeps."""
    clock = SimpleNamespace(now=2e9, time=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(pacing, "time", clock)
    return clock


def test_a_shift_ends_the_log_now_despite_stray_dates(clock):
    Path("a.csv").write_text(HEADER + rows(-(10**9), *range(0, 100, 10), 10**9))
    times = [event["time"] - clock.now for event in Memory("records").take("a.csv", shift_to_now=True)]
    assert times[1:] == [*range(-90, 1, 10), 0]


def test_a_shift_moves_an_item_s_dates_too(clock):
    Path("a.jsonl").write_text(
        json.dumps({"type": "item", "item": "a", "time": START, "fields": {"expires": START + 60}})
    )
    event = json.loads(replay("a.jsonl", "--dry-run", "--shift-to-now").splitlines()[0])
    assert parse_time(event["fields"]["expires"]) == clock.now + 60


def test_a_paced_replay_waits_for_events_but_not_for_stray_dates(clock):
    Path("a.csv").write_text(HEADER + rows(-(10**9), *range(0, 100, 10), 10**9))
    events = Memory("records").take("a.csv", speed=10, shift_to_now=True)
    assert [event["time"] - 2e9 for event in events[1:]] == [*range(10), 9]
    assert clock.now == 2e9 + 9


def test_a_thin_tail_of_late_events_does_not_move_the_end():
    random, span = np.random.default_rng(0), Span()
    week = 7 * 86_400
    for _ in range(5):
        span.add(np.concatenate([random.uniform(0, week, 100_000), random.uniform(week, 4 * week, 100)]))
    first, last = span.bounds()
    assert 0 <= first < 60 and week - 60 < last < week + 3600
