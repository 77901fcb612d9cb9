"""The mapping of an existing topic's messages."""

from functools import lru_cache

import msgspec

from freshrec.core.settings.sources import SourceSettings
from freshrec.importing.sources.layouts import Layouts
from freshrec.importing.sources.mapping import Mapping, to_events
from freshrec.importing.sources.rows import Chunk

KEY = "_key"  # the name under which a mapping finds the record's key


def is_key(name: str) -> bool:
    """Whether an expression's input is the record's key or a part of it."""
    return name.partition(".")[0] == KEY


def map_messages(source: SourceSettings, documents: list[object]) -> list[list[object]]:
    """The raw events of each JSON document: none if it is left out, an `Unreadable` if it cannot be mapped.

    A document's result does not depend on the others. Only a fault in `source` itself raises; see `check_source`.
    """
    mapping = message_mapping(source)
    frame = mapping.apply(mapping.translate(Chunk.of_documents(documents, range(len(documents)))))
    results: list[list[object]] = [[] for _ in documents]
    for index, event in zip(frame["line"].to_list(), to_events(frame), strict=True):
        results[index].append(event)
    return results


def check_source(source: SourceSettings) -> None:
    """Raises `InputError` if an expression of a topic's source could never be computed."""
    message_mapping(source)


def message_mapping(source: SourceSettings) -> Mapping:
    return _mapping(msgspec.json.encode(source))


@lru_cache(maxsize=64)
def _mapping(encoded_source: bytes) -> Mapping:
    mapping = Mapping(Layouts(msgspec.json.decode(encoded_source, type=SourceSettings)))
    for expression in (mapping.where, *mapping.given.values()):
        if expression:
            expression.types()
    return mapping
