"""A batch as it was read: a table, or JSON documents. The mapping sees no difference between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Literal

import polars as pl

from freshrec.core.intake import Unreadable
from freshrec.importing.sources.columns import Column, encode

_SAMPLE = 100  # documents of a batch whose nested keys are listed


@dataclass
class Table:
    frame: pl.DataFrame
    form: Literal["cells", "typed"]

    def names(self) -> list[str]:
        return self.frame.columns

    def column(self, name: str) -> Column:
        values = self.frame[name]  # Bytes become text only here, since a column that nothing reads may hold any.
        return Column(values.cast(pl.String) if values.dtype == pl.Binary else values, self.form)

    def filter(self, keep: pl.Series) -> "Table":
        return Table(self.frame.filter(keep), self.form)

    def rename(self, names: dict[str, str]) -> "Table":
        return Table(self.frame.rename(names), self.form)

    def objects(self) -> list[Any]:
        return self.frame.to_dicts()

    def __len__(self) -> int:
        return self.frame.height


@dataclass
class Documents:
    documents: list[dict[str, Any]]

    def names(self) -> list[str]:
        nested = (path for document in self.documents[:_SAMPLE] for path in _paths(document))
        return sorted(set(nested).union(*self.documents))

    def column(self, name: str) -> Column:
        if "." not in name:
            return Column(encode([document.get(name) for document in self.documents]), "json")
        path = name.split(".")
        return Column(encode([each[name] if name in each else _follow(each, path) for each in self.documents]), "json")

    def filter(self, keep: pl.Series) -> "Documents":
        return Documents(list(compress(self.documents, keep.to_list())))

    def rename(self, names: dict[str, str]) -> "Documents":
        return Documents([{names.get(key, key): value for key, value in each.items()} for each in self.documents])

    def objects(self) -> list[Any]:
        return self.documents

    def __len__(self) -> int:
        return len(self.documents)


Rows = Table | Documents


@dataclass
class Chunk:
    """Rows with the line that each starts on, and the lines that could not be read."""

    rows: Rows
    lines: Sequence[int]
    unreadable: dict[int, Unreadable] = field(default_factory=dict)

    @classmethod
    def of_documents(cls, documents: list[Any], lines: Sequence[int]) -> "Chunk":
        readable = [isinstance(document, dict) for document in documents]
        if all(readable):
            return cls(Documents(documents), lines)
        unreadable = {line: _refuse(each) for line, each, ok in zip(lines, documents, readable, strict=True) if not ok}
        return cls(Documents(list(compress(documents, readable))), list(compress(lines, readable)), unreadable)


def _refuse(document: object) -> Unreadable:
    if isinstance(document, Unreadable):
        return document
    return Unreadable(f"event: must be an object, not {type(document).__name__}", encode([document])[0] or "null")


def _follow(value: Any, path: list[str]) -> Any:
    """In a list, a number picks one element, and any other key is taken from each element."""
    for depth, key in enumerate(path):
        if isinstance(value, dict):
            value = value.get(key)
        elif not isinstance(value, list):
            return None
        elif key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        else:
            return [_follow(each, path[depth:]) if isinstance(each, dict) else None for each in value]
    return value


def _paths(document: dict[str, Any], depth: int = 4) -> Iterator[str]:
    for key, value in document.items():
        yield key
        if isinstance(value, dict) and depth:
            yield from (f"{key}.{inner}" for inner in _paths(value, depth - 1))
