"""Splits text into terms, numbers them, and finds the known terms that a typed one may mean."""

import re
import threading
import unicodedata
from itertools import compress

import numpy as np
import Stemmer

from freshrec.core.errors import InputError, unknown
from freshrec.core.keys import keys_of
from freshrec.online_models.catalogue.cells import text_code
from freshrec.online_models.catalogue.postings import Postings
from freshrec.online_models.catalogue.sorted_index import ENTRY, SortedIndex
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import inner_kernel, kernel, resized
from freshrec.online_models.structures.slots import NOBODY, Slots, State, admit, renumbering

MAX_LETTERS = 24  # a longer word is cut
MAX_VARIANTS = 32
SHORTEST = 3  # the letters that a word needs for a prefix match or a typo
# How close each is to the typed word, which itself is 1.
SAME_STEM, IN_WORD, PREFIX, ONE_TYPO, TWO_TYPOS = 0.85, 0.8, 0.7, 0.6, 0.45
PART = "~"  # marks a term that is only a part of a word, such as "4500" in "lx4500dn"
SYMBOLS = "+#"  # these belong to a word that they end, as in "c++"

_UNSPACED = "\u0e00-\u0eff\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"  # Thai, Lao, Chinese, Japanese, Korean
_TERM = re.compile(rf"([{_UNSPACED}]+)|([^ +#{_UNSPACED}]+(?:\+\+|[+#](?!\S))?)")
_PUNCTUATION = re.compile(r"""[\s\0-"$-*,-/:-@\[-`{-\xbf\u2000-\u2bff\u3000-\u303f\ufe0f\U0001f000-\U0001faff]+""")
_ASCII = bytes(32 if _PUNCTUATION.match(chr(code)) else code for code in range(256)).lower()
_UNWRITTEN = re.compile("['\u2019\u0300-\u036f]")  # apostrophes and accents, which people often leave out
_TRADEMARKS = re.compile("[\u2120\u2122]")  # normalisation would turn these into letters
_LETTERS_OR_DIGITS = re.compile(r"\d+|[^\d+#]+")
_NO_LIMIT = 1 << 30
_BY_STEM, _BY_START = 0, 1  # the groups in the index of terms

# `alphabet` has a bit for each letter, which rules most words out at a glance. A part of a word has no `length`.
_OUTLINE = np.dtype([("alphabet", "u8"), ("length", "u1")])


def terms_of(text: str) -> list[str]:
    """Words without case or accents. A script that has no spaces gives its characters, and each pair of them."""
    if text.isascii() and "+" not in text and "#" not in text:  # the same terms, several times as fast
        return [word[:MAX_LETTERS] for word in text.encode().translate(_ASCII, b"'").decode().split()]
    text = unicodedata.normalize("NFKD", _TRADEMARKS.sub(" ", text))
    text = unicodedata.normalize("NFC", _UNWRITTEN.sub("", text)).casefold()
    terms = []
    for run, word in _TERM.findall(_PUNCTUATION.sub(" ", text)):
        terms += [word[:MAX_LETTERS]] if word else [*run, *map(str.__add__, run, run[1:])]
    return terms


def parts_of(term: str) -> list[str]:
    """The runs of letters and of digits in a model number or a name with symbols, each marked with `PART`."""
    parts = [] if term.isalpha() or term.isdecimal() else _LETTERS_OR_DIGITS.findall(term)
    return [PART + part for part in parts if part != term]


class Vocabulary:
    """Numbers the terms, and holds the postings of each. A term with no postings counts as unknown."""

    def __init__(self, language: str) -> None:
        if language not in (known := ["none", *Stemmer.algorithms()]):
            raise InputError(f"setting search.language: {unknown('language', language, known)}")
        self._stemmer, self._stemming = None if language == "none" else Stemmer.Stemmer(language), threading.Lock()
        self.postings = Postings()
        self._numbers = Slots(_NO_LIMIT)
        self._index = SortedIndex()  # of the numbers, by stem and by first letters
        self._letters = np.zeros((self._numbers.capacity, MAX_LETTERS), np.uint16)
        self._outlines = np.zeros(self._numbers.capacity, _OUTLINE)
        self.postings.reserve(self._numbers.capacity)

    def stem(self, term: str) -> str:
        """By the language's Snowball stemmer, which one thread at a time may use."""
        if self._stemmer is None or not term.isalpha():
            return term
        with self._stemming:
            return self._stemmer.stemWord(term)

    def numbers(self, terms: list[str]) -> np.ndarray:
        """`NOBODY` for a term that was never added."""
        return self._numbers.find(keys_of(terms))

    def known(self, terms: list[str]) -> set[str]:
        return set(compress(terms, self.postings.arrays.sizes[self.numbers(terms)].tolist()))

    def add(self, terms: list[str]) -> np.ndarray:
        """Returns the numbers of these terms, which hold until the next call."""
        distinct = list(dict.fromkeys(terms))
        if len(self._numbers) + len(distinct) > self._numbers.capacity:
            self._make_room(len(distinct))
        numbers = self._numbers.find(keys := keys_of(distinct))
        for place in (numbers == NOBODY).nonzero()[0].tolist():
            numbers[place] = number = admit(self._numbers.arrays, keys[place])
            self._describe(number, distinct[place])
        number_of = dict(zip(distinct, numbers.tolist(), strict=True))
        return np.fromiter(map(number_of.__getitem__, terms), np.int32, len(terms))

    def forms(self, term: str) -> dict[int, float]:
        """The closeness, by number, of the term itself, of those with its stem, and of the term as a part of a word."""
        code = text_code(stem := self.stem(term))
        found = dict.fromkeys(self._index.ids(_BY_STEM, code, code).tolist(), SAME_STEM)
        found.update(zip(self.numbers([stem, PART + term, term]).tolist(), (SAME_STEM, IN_WORD, 1.0), strict=True))
        return {number: closeness for number, closeness in found.items() if self.postings.arrays.sizes[number]}

    def variants(self, term: str, may_be_typo: bool = True) -> list[tuple[int, float]]:
        """Numbers with their closeness. Only a word that no item has in any form is taken for a typo."""
        forms = self.forms(term)
        if len(term) < SHORTEST or term.isdigit() or term[-1] in SYMBOLS:
            return list(forms.items())
        typos = 0 if forms or not may_be_typo or len(term) < 4 else 1 if len(term) < 8 else 2
        code = text_code(term[:SHORTEST])
        numbers = np.arange(len(self._numbers), dtype=np.int32) if typos else self._index.ids(_BY_START, code, code)
        closeness, edits = np.zeros(len(numbers), np.float32), np.empty((MAX_LETTERS + 1, MAX_LETTERS + 1), np.int64)
        _compare(_letters_of(term), typos, numbers, self._letters, self._outlines, edits, closeness)
        near = np.flatnonzero(closeness > 0)
        near = near[self.postings.arrays.sizes[numbers[near]] > 0]
        if len(near) > 1:  # of equally close words, the commonest come first
            sizes, keys = self.postings.arrays.sizes[numbers[near]], self._numbers.arrays.key[numbers[near]]
            near = near[np.lexsort((keys, -sizes, -closeness[near]))[:MAX_VARIANTS]]
        return list((dict(zip(numbers[near].tolist(), closeness[near].tolist(), strict=True)) | forms).items())

    def dump(self) -> State:
        size, parts = len(self._numbers), self.postings.dump("postings") | self._index.dump("terms")
        return parts | self._numbers.dump() | {"letters": self._letters[:size], "outlines": self._outlines[:size]}

    def load(self, state: State) -> None:
        self._numbers.load(state)
        self.postings.load("postings", state)
        self.postings.reserve(capacity := self._numbers.capacity)
        self._index.load("terms", state)
        self._letters, self._outlines = with_room(state["letters"], capacity), with_room(state["outlines"], capacity)

    def _describe(self, number: int, term: str) -> None:
        entries = [(_BY_STEM, number, text_code(stem))] if (stem := self.stem(term)) != term else []
        if len(term) >= SHORTEST and not term.startswith(PART):  # a part is found only as it is
            self._letters[number, : len(term)] = letters = _letters_of(term)
            self._outlines[number] = _alphabet(letters), len(term)
            entries.append((_BY_START, number, text_code(term[:SHORTEST])))
        self._index.add(np.array(entries, ENTRY))

    def _make_room(self, terms: int) -> None:
        """Drops the terms that no item has any more, and leaves room for as many as stay."""
        size = len(self._numbers)
        stay = np.append(NOBODY, self.postings.arrays.sizes[:size].nonzero()[0])
        self._numbers.keep(stay, len(stay) + terms)
        capacity = self._numbers.capacity
        self.postings.keep(stay, capacity)
        self._letters, self._outlines = resized(self._letters[stay], capacity), resized(self._outlines[stay], capacity)
        if len(stay) < size:
            self._index.renumber(renumbering(stay, size))


def _letters_of(term: str) -> np.ndarray:
    return np.frombuffer(term.encode("utf-32-le", "replace"), np.uint32).astype(np.uint16)


@kernel
def _alphabet(letters: np.ndarray) -> np.uint64:
    bits = np.uint64(0)
    for letter in letters:
        bits |= np.uint64(1) << np.uint64(letter % 64)
    return bits


@inner_kernel
def _has_more_bits(bits: np.uint64, count: int) -> bool:
    for _ in range(count):
        bits &= bits - np.uint64(1)
    return bool(bits != 0)


@inner_kernel
def _distance(first: np.ndarray, second: np.ndarray, edits: np.ndarray) -> int:
    """The fewest letters added, dropped, replaced, or swapped with a neighbour."""
    for row in range(len(first) + 1):
        for column in range(len(second) + 1):
            least = row + column
            if row and column:
                least = edits[row - 1, column - 1] + (first[row - 1] != second[column - 1])
                least = min(least, edits[row - 1, column] + 1, edits[row, column - 1] + 1)
            if row > 1 and column > 1 and first[row - 1] == second[column - 2] and first[row - 2] == second[column - 1]:
                least = min(least, edits[row - 2, column - 2] + 1)
            edits[row, column] = least
    return edits[len(first), len(second)]


@kernel
def _compare(
    typed: np.ndarray,
    typos: int,
    numbers: np.ndarray,
    letters: np.ndarray,
    outlines: np.ndarray,
    edits: np.ndarray,
    closeness: np.ndarray,
) -> None:
    """A prefix match is a word that the typed one begins, or that it ends with a letter or two more."""
    alphabet = _alphabet(typed)
    for place, number in enumerate(numbers):
        length, own = int(np.int64(outlines[number]["length"])), outlines[number]["alphabet"]
        if not length or _has_more_bits(alphabet & ~own, 2):
            continue
        word, longer, same = letters[number, :length], length - len(typed), 0
        while same < min(length, len(typed)) and word[same] == typed[same]:
            same += 1
        if longer and (same == len(typed) or (same == length and -longer <= min(length - 2, 2))):
            closeness[place] = PREFIX - 0.01 * abs(longer)
        elif typos and abs(longer) <= typos and not _has_more_bits(alphabet ^ own, 2 * typos):
            distance = _distance(typed, word, edits)
            if distance <= typos:
                closeness[place] = ONE_TYPO if distance == 1 else TWO_TYPOS
