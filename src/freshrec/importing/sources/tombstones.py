"""What a tombstone deletes. It is a record with a key and no value, so its id can only come from the key."""

import logging
from collections import deque
from collections.abc import Sequence
from typing import Any

from freshrec.core.errors import InputError
from freshrec.core.events import check_id
from freshrec.core.intake import Unreadable
from freshrec.core.settings.sources import SourceSettings
from freshrec.importing.sources.columns import encode
from freshrec.importing.sources.messages import KEY, is_key, map_messages, message_mapping

SAMPLES = 10  # the latest records whose keys are compared with their ids
log = logging.getLogger(__name__)


class Tombstones:
    """The tombstones of one topic. Each deletes, is rejected, or is left out by a setting."""

    def __init__(self, sources: dict[str, SourceSettings]) -> None:
        subjects = {name: _subject(source) for name, source in sources.items()}
        self._deleters = [Deleter(name, sources[name], subject) for name, subject in subjects.items() if subject]
        self._ignores = all(source.tombstones == "ignore" for source in sources.values())
        self.guesses_ids = any(deleter.guesses_ids for deleter in self._deleters)

    def compare(self, records: Sequence[tuple[object, list[object]]]) -> None:
        """Takes the keys of some records that have values, each with the raw events that its value gave."""
        for deleter in self._deleters:
            if deleter.guesses_ids:
                deleter.compare(records)

    def events(self, keys: list[object]) -> list[list[object]]:
        """The raw events of the tombstones that have these decoded keys."""
        if self._ignores:
            return [[] for _ in keys]
        if not self._deleters:
            cause = 'no source says what it deletes; set tombstones to "delete_item", "delete_user" or "ignore"'
            return [[_rejected(cause, key)] for key in keys]
        by_source = zip(*(deleter.events(keys) for deleter in self._deleters), strict=True)
        return [_combine(key, events) for key, events in zip(keys, by_source, strict=True)]


class Deleter:
    """Turns keys into the `delete_item` or `delete_user` events of one source. `subject` is "item" or "user"."""

    def __init__(self, name: str, source: SourceSettings, subject: str) -> None:
        mapping = message_mapping(source)
        expression = mapping.given.get(subject)
        self._name, self._subject = name, subject
        self._inputs = expression.inputs if expression else [subject]
        self.guesses_ids = not all(map(is_key, self._inputs))  # the mapping takes them from the value
        where = source.where if mapping.where and all(map(is_key, mapping.where.inputs)) else None
        self._key_as_id = SourceSettings(type=f"delete_{subject}", where=where)
        self._key_mapped = SourceSettings(
            type=f"delete_{subject}", where=where, map={subject: expression.text} if expression else {}
        )
        self._matches: deque[bool] = deque(maxlen=SAMPLES)

    @property
    def _keys_differ(self) -> bool:
        return bool(self._matches) and not any(self._matches)

    @property
    def _advice(self) -> str:
        return (
            f"the keys of source {self._name} are not its {self._subject} ids; "
            f'map {self._subject} from {KEY}, or set tombstones = "ignore"'
        )

    def compare(self, records: Sequence[tuple[object, list[object]]]) -> None:
        """Notes whether the tombstones of these records would delete what the records describe."""
        differed = self._keys_differ
        for (_, events), deletion in zip(records, self._deletions([key for key, _ in records]), strict=True):
            if deletion is not None and (ids := set(map(self._id_of, events)) - {None}):
                self._matches.append(self._id_of(deletion) in ids)
        if self._keys_differ and not differed:
            log.warning("tombstones will be rejected", extra={"cause": self._advice})

    def events(self, keys: list[object]) -> list[object]:
        """For each key a raw event, an `Unreadable`, or None if `where` leaves it out."""
        deletions = self._deletions(keys)
        if not self._keys_differ:
            return deletions
        return [each and _rejected(self._advice, key) for key, each in zip(keys, deletions, strict=True)]

    def _id_of(self, event: object) -> str | None:
        """The id that a raw event describes or deletes."""
        if not isinstance(event, dict) or event.get("type") not in (self._subject, f"delete_{self._subject}"):
            return None
        try:
            return check_id(event.get(self._subject))
        except InputError:
            return None

    def _deletions(self, keys: list[object]) -> list[object]:
        deletions: list[object] = [None] * len(keys)
        mapped, plain = {}, {}
        for index, key in enumerate(keys):
            if key is None or isinstance(key, Unreadable):
                deletions[index] = key or _rejected("has no key", key)
            elif (inputs := self._inputs_in(key)) is not None:
                mapped[index] = {KEY: key} | inputs
            else:
                plain[index] = {KEY: key, self._subject: _only_value(key)}
        for source, documents in ((self._key_mapped, mapped), (self._key_as_id, plain)):
            if documents:
                for index, events in zip(documents, map_messages(source, list(documents.values())), strict=True):
                    deletions[index] = self._checked(events[0], keys[index]) if events else None
        return deletions

    def _inputs_in(self, key: object) -> dict[str, Any] | None:
        """What the id's expression reads from the value, if the key has it all: `after.sku` is the key's `sku`."""
        members = _members(key)
        names = {name: name.rpartition(".")[2] for name in self._inputs if not is_key(name)}
        if not all(last in members for last in names.values()):
            return None
        return {name: members[last] for name, last in names.items()}

    def _checked(self, event: object, key: object) -> object:
        if isinstance(event, Unreadable) or self._id_of(event):
            return event
        return _rejected(f"its key gives source {self._name} no id; map {self._subject} from {KEY}", key)


def _subject(source: SourceSettings) -> str | None:
    """Whether the source's tombstones delete an "item" or a "user". An expression counts by the types that it names."""
    if source.tombstones != "auto":
        return None if source.tombstones == "ignore" else source.tombstones.removeprefix("delete_")
    types = f"'{source.type}'" if source.type else source.mapped.get("type", "")
    subjects = [each for each in ("item", "user") if f"'{each}'" in types]
    return subjects[0] if len(subjects) == 1 else None


def _payload(key: object) -> object:
    """A key without the envelope that Kafka Connect's JSON converter puts around it."""
    return key["payload"] if isinstance(key, dict) and key.keys() == {"schema", "payload"} else key


def _members(key: object) -> dict[str, Any]:
    return payload if isinstance(payload := _payload(key), dict) else {}


def _only_value(key: object) -> object:
    members = _members(key)
    return next(iter(members.values())) if len(members) == 1 else _payload(key)


def _combine(key: object, results: Sequence[object]) -> list[object]:
    """One tombstone's events from all sources, each once. A key of an item must not delete a user of the same id."""
    events: list[object] = []
    for each in results:
        if each is not None and each not in events:
            events.append(each)
    if len({each["type"] for each in events if isinstance(each, dict)}) > 1:
        fix = f'give each source a where that reads only {KEY}, or set tombstones = "ignore" on one'
        return [_rejected(f"could mean an item or a user; {fix}", key)]
    return events


def _rejected(cause: str, key: object) -> Unreadable:
    shown = key.text if isinstance(key, Unreadable) else key
    return Unreadable(f"tombstone: {cause}", encode([{KEY: shown}])[0])
