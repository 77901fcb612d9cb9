"""From dicts, tables or JSON to checked events. A bad event is rejected alone."""

from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, count
from typing import Any, NamedTuple

import msgspec

from freshrec.core.errors import InputError
from freshrec.core.events import Event, check_event

EXCERPT_CHARACTERS = 2000
_decode = msgspec.json.Decoder().decode
encode_events = msgspec.json.Encoder().encode_lines
decode_events = msgspec.json.Decoder(Event).decode_lines  # only for what `encode_events` wrote


class Rejected(NamedTuple):
    """A bad event's place in its batch, and what is wrong with it."""

    index: int  # type: ignore[assignment]
    reason: str


class Receipt(msgspec.Struct):
    """What became of a batch of events."""

    accepted: int = 0
    duplicates: int = 0
    rejected: list[Rejected] = []


class Rejection(msgspec.Struct):
    """A bad event as it is kept for inspection."""

    place: str
    reason: str
    excerpt: str
    time: float = 0.0

    @property
    def kind(self) -> str:
        """The key at fault, such as "user" or "time". There are few, so rejections are counted by it."""
        return self.reason.partition(":")[0]


class Unreadable(NamedTuple):
    """Stands in the place of an event that could not even be read. `reason` has the form "key: cause"."""

    reason: str
    text: str


@dataclass
class Intake:
    """A checked batch: its good events and its rejections."""

    events: list[Event] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    excerpts: list[str] = field(default_factory=list)  # one for each of `rejected`

    def rejected_with(self, failed: list[tuple[Event, str]]) -> list[Rejected]:
        """The rejections, together with those of checked events that failed later, each with its reason."""
        if not failed:
            return self.rejected
        reasons, refused = {id(event): reason for event, reason in failed}, {index for index, _ in self.rejected}
        places = zip((index for index in count() if index not in refused), self.events, strict=False)
        return sorted(self.rejected + [Rejected(n, reasons[id(event)]) for n, event in places if id(event) in reasons])

    def rejections(self, source: str, time: float) -> list[Rejection]:
        pairs = zip(self.rejected, self.excerpts, strict=True)
        return [Rejection(f"{source} #{index}", reason, excerpt, time) for (index, reason), excerpt in pairs]


def check_events(raws: Iterable[object], feedback_types: Collection[str]) -> Intake:
    intake = Intake()
    accept = intake.events.append
    for index, raw in enumerate(raws):
        try:
            accept(check_event(raw, feedback_types))
        except InputError as error:
            reason, text = raw if isinstance(raw, Unreadable) else (str(error), _show(raw))
            intake.rejected.append(Rejected(index, reason))
            intake.excerpts.append(text[:EXCERPT_CHARACTERS])
    return intake


def _show(raw: object) -> str:
    try:
        return msgspec.json.encode(raw, enc_hook=repr).decode()
    except (TypeError, ValueError, RecursionError):
        return f"a {type(raw).__name__} that JSON cannot hold"


def cut(sizes: Sequence[int], most: int) -> Iterator[slice]:
    """Consecutive parts whose sizes add up to at most `most`. Anything larger than that is a part of its own."""
    ends, start = list(accumulate(sizes)), 0
    while start < len(ends):
        stop = max(bisect_right(ends, ends[start] - sizes[start] + most), start + 1)
        yield slice(start, stop)
        start = stop


def sizes_of(events: Iterable[Event]) -> list[int]:
    """The length of each event's JSON."""
    return list(map(len, map(msgspec.json.encode, events)))


def read_json(payload: bytes) -> list[object]:
    """The documents of one JSON object, a JSON array or JSON Lines."""
    payload = payload.removeprefix(BOM_UTF8)
    whole = _read_document(payload)
    if isinstance(whole, list):
        return whole
    if not isinstance(whole, Unreadable):
        return [whole]
    lines = [_read_document(line) for line in payload.splitlines() if line.strip()]
    # One broken document that spans lines is one bad event, not one for each line.
    return lines if not lines or any(isinstance(line, dict) for line in lines) else [whole]


def _read_document(text: bytes) -> object:
    try:
        return _decode(text)
    except (ValueError, RecursionError) as error:
        cause = "is nested too deeply" if isinstance(error, RecursionError) else error
        return Unreadable(f"json: {cause}", text[:EXCERPT_CHARACTERS].decode(errors="replace"))


def read_rows(events: Any) -> Iterable[object]:
    """The rows of one dict, of an iterable of dicts, or of a Polars, pandas or Arrow table."""
    if isinstance(events, Mapping):
        return [events]
    if hasattr(events, "to_dicts"):
        rows = events.to_dicts()
    elif hasattr(events, "to_pylist"):
        rows = events.to_pylist()
    elif hasattr(events, "notna"):
        return events.astype(object).where(events.notna(), None).to_dict("records")
    elif isinstance(events, Iterable) and not isinstance(events, str | bytes):
        return events
    else:
        raise InputError(f"events must be dicts or a table, not {type(events).__name__}")
    # A struct column has every field in every row, so there a null means "not given", not "remove".
    if rows and "fields" in rows[0]:
        for row in rows:
            if isinstance(row["fields"], dict):
                row["fields"] = _without_nulls(row["fields"])
    return rows


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in fields.items() if value is not None}
    return {name: _without_nulls(value) if isinstance(value, dict) else value for name, value in given.items()}
