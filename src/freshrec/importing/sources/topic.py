"""The records of one source topic as raw events: decoded once, then mapped by each source that reads the topic."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from freshrec.core.errors import InputError
from freshrec.core.intake import EXCERPT_CHARACTERS, Unreadable, read_json
from freshrec.core.settings import Settings
from freshrec.core.settings.sources import DECODING_SETTINGS, SourceSettings
from freshrec.importing.sources.messages import KEY, is_key, map_messages, message_mapping
from freshrec.importing.sources.registry import Registry, is_framed
from freshrec.importing.sources.tombstones import SAMPLES, Tombstones

_NO_REGISTRY = "starts with a zero byte, as in a Schema Registry's framing; give the source its registry"


def topic_mappers(settings: Settings) -> dict[str, "TopicMapper"]:
    """One for each topic that a source names. No server is asked anything yet."""
    by_topic: dict[str, dict[str, SourceSettings]] = {}
    for name, source in settings.sources.items():
        if source.topic:
            by_topic.setdefault(source.topic, {})[name] = source
    return {topic: TopicMapper(sources) for topic, sources in by_topic.items()}


class TopicMapper:
    """Decodes and maps the records of one topic."""

    def __init__(self, sources: dict[str, SourceSettings]) -> None:
        first_name, first = next(iter(sources.items()))
        for name, source in sources.items():
            for setting in DECODING_SETTINGS:
                if getattr(source, setting) != getattr(first, setting):
                    raise InputError(f"sources {first_name} and {name} read one topic, so they need the same {setting}")
        self._sources = list(sources.values())
        self._key_format = first.key_format
        self._registry = Registry(first) if first.registry else None
        self._uses_key = any(is_key(name) for source in self._sources for name in message_mapping(source).needed)
        self._tombstones = Tombstones(sources)

    def map(self, records: Sequence[Any]) -> list[list[object]]:
        """The raw events of each record. Raises `Unavailable` if the registry is needed and gives no answer."""
        documents = [self._documents(record) for record in records]
        readable = [each for each in chain.from_iterable(documents) if not isinstance(each, Unreadable)]
        mapped = zip(*(map_messages(source, readable) for source in self._sources), strict=True)
        raws: list[list[object]] = [
            [raw for each in own for raw in ([each] if isinstance(each, Unreadable) else chain(*next(mapped)))]
            for own in documents
        ]
        if self._tombstones.guesses_ids:
            self._compare_keys(records, raws)
        if indexes := [index for index, record in enumerate(records) if record.value is None]:
            keys = [self._key(records[index].key) for index in indexes]
            for index, events in zip(indexes, self._tombstones.events(keys), strict=True):
                raws[index] = events
        return raws

    def _compare_keys(self, records: Sequence[Any], raws: list[list[object]]) -> None:
        keyed = [(record.key, events) for record, events in zip(records, raws, strict=True) if record.key and events]
        self._tombstones.compare([(self._key(key), events) for key, events in keyed[-SAMPLES:]])

    def _documents(self, record: Any) -> list[object]:
        if record.value is None:
            return []
        try:
            documents = self._value(record.value)
        except InputError as error:
            return [_unreadable(f"value: {error}", record.value)]
        if not self._uses_key:
            return documents
        if isinstance(key := self._key(record.key), Unreadable):
            return [key]
        return [{KEY: key} | each if isinstance(each, dict) else each for each in documents]

    def _value(self, value: bytes) -> list[object]:
        if not value.strip():
            raise InputError("is empty; a tombstone's value is null")
        if self._registry:
            document = self._registry.decode(value)
            return document if isinstance(document, list) else [document]
        if is_framed(value):
            raise InputError(_NO_REGISTRY)
        return read_json(value)

    def _key(self, key: bytes | None) -> object:
        """Text, a number, an object, None for no key, or an `Unreadable`."""
        if not key:
            return None
        try:
            return self._decode_key(key)
        except UnicodeDecodeError:
            cause = "is not UTF-8"
        except InputError as error:
            cause = str(error)
        hint = "" if self._key_format == "integer" else '; if it is a binary number, set key_format = "integer"'
        return _unreadable(f"key: {cause}{hint}", key)

    def _decode_key(self, key: bytes) -> object:
        if self._key_format == "integer":
            if len(key) not in (4, 8):
                raise InputError(f"has {len(key)} bytes, and an integer has 4 or 8")
            return int.from_bytes(key, signed=True)
        if self._key_format == "auto":
            if key[0] == 0:
                if not self._registry:
                    raise InputError(_NO_REGISTRY)
                return self._registry.decode(key)
            if key.startswith((b"{", b'"')):
                with suppress(ValueError, RecursionError):
                    return msgspec.json.decode(key)
        return key.decode()


def _unreadable(reason: str, data: bytes) -> Unreadable:
    return Unreadable(reason, repr(data[:EXCERPT_CHARACTERS])[2:-1])
