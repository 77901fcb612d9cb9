"""Text, fields and vectors as features. Each kind has unit length, so that none drowns the others."""

import math
import re
import struct
import unicodedata
from functools import lru_cache
from itertools import repeat

import numpy as np

from freshrec.core.events import Fields
from freshrec.core.keys import key_of
from freshrec.online_models.catalogue.cells import (
    MAX_TAG_CHARACTERS,
    MAX_TAGS_A_FIELD,
    RESERVED,
    as_number,
    as_text,
    values_of,
)
from freshrec.online_models.neural.bags import CELL
from freshrec.online_models.structures.kernels import kernel, mix

MAX_CHARACTERS = 160
MAX_VALUES = 128
VECTOR_FEATURES = 64  # a longer vector is folded onto this many, with random signs
ITEM_VECTOR, USER_VECTOR = 1, 2
_pack_cell = struct.Struct("=Qf").pack
_SPACE = ord(" ")
_FIRST_WIDE = 0x2E80  # from here on (Chinese, Japanese, Korean) a character says as much as a short word
_PUNCTUATION = re.compile(r"[\s!-/:-@\[-`{-~\u2000-\u206f\u3000-\u303f]+")


def ngrams(text: str) -> np.ndarray:
    """Character trigrams within words, and single characters and pairs in scripts that have no spaces."""
    plain = _PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold())
    characters = np.frombuffer(f" {plain} ".encode("utf-32-le", "replace"), np.uint32)
    cells = np.empty(2 * len(characters), CELL)
    return cells[: _write_ngrams(characters, cells)]


def vector_cells(vector: object, kind: int) -> np.ndarray:
    """Nothing, unless it is a list of numbers."""
    numbers = [value for value in values_of(vector) if isinstance(value, int | float)]
    cells = np.zeros(min(len(numbers), VECTOR_FEATURES), CELL)
    if numbers:
        _fold(np.array(numbers, np.float64), kind, cells)
    return cells


def text_cells(vector: np.ndarray, kind: int) -> bytes:
    """A text model's vector. Each model has a `kind` of its own."""
    _fold(vector.astype(np.float64), kind, cells := np.zeros(min(len(vector), VECTOR_FEATURES), CELL))
    return cells.tobytes()


def item_cells(fields: Fields) -> bytes:
    """The title and long texts give n-grams, short values are features as they are, and numbers go in buckets."""
    texts, labels = [as_text(title) for title in values_of(fields.get("title"))], []
    for name in sorted(fields.keys() - RESERVED):
        for value in values_of(fields[name])[:MAX_TAGS_A_FIELD]:
            if isinstance(value, str) and len(value) > MAX_TAG_CHARACTERS:
                texts.append(value)
            else:
                labels.append(_label_key(name, value))
    del labels[MAX_VALUES:]
    parts = list(map(_pack_cell, labels, repeat(len(labels) ** -0.5))) if labels else []
    if texts:
        parts.append(ngrams(" ".join(texts)).tobytes())
    if "embedding" in fields:
        parts.append(vector_cells(fields["embedding"], ITEM_VECTOR).tobytes())
    return b"".join(parts)


@lru_cache(1 << 14, typed=True)
def _label_key(name: str, value: str | float) -> int:
    return key_of(f"{name}\0{_label(name, value)}")


def _label(name: str, value: str | float) -> str:
    number = as_number(value)
    if number is None or name.lower().endswith(("id", "category", "tags")):
        return as_text(value)
    return f"{number < 0}{int(3 * math.log2(1 + abs(number)))}"


@kernel
def _write_ngrams(characters: np.ndarray, cells: np.ndarray) -> int:
    count = 0
    for place in range(1, len(characters) - 1):
        before, here, after = characters[place - 1], characters[place], characters[place + 1]
        if here >= _FIRST_WIDE:
            cells[count]["key"], cells[count + 1]["key"] = mix(here, 0), mix(here, after)
            count += 2
        elif here != _SPACE:
            cells[count]["key"] = mix(mix(before, here), after)
            count += 1
    for place in range(count):
        cells[place]["value"] = count**-0.5
    return count


@kernel
def _fold(vector: np.ndarray, kind: int, cells: np.ndarray) -> None:
    largest, squares = 1e-300, 1e-30
    for value in vector:
        largest = max(largest, abs(value))
    for place in range(len(vector)):
        cells[place % len(cells)]["value"] += vector[place] / largest * (1 if mix(kind, place) & np.uint64(1) else -1)
    for place in range(len(cells)):
        squares += cells[place]["value"] ** 2
    for place in range(len(cells)):
        cells[place]["key"] = mix(mix(kind, len(vector)), place)
        cells[place]["value"] /= math.sqrt(squares)
