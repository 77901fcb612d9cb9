"""Splits text into terms, and finds the known terms that a typed one may mean."""

import re
import threading
import unicodedata

import numpy as np
import Stemmer

from freshrec.core.errors import InputError, unknown
from freshrec.online_models.structures.kernels import kernel, resized

MAX_LETTERS = 24  # a longer word is cut
MAX_VARIANTS = 32
# How close each is to the typed word, which itself is 1.
SAME_STEM, IN_WORD, PREFIX, ONE_TYPO, TWO_TYPOS = 0.85, 0.8, 0.7, 0.6, 0.45
PART = "~"  # marks a term that is only a part of a word, such as "4500" in "lx4500dn"
SYMBOLS = "+#"  # these belong to a word that they end, as in "c++"

_UNSPACED = "\u0e00-\u0eff\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"  # Thai, Lao, Chinese, Japanese, Korean
_TERM = re.compile(rf"([{_UNSPACED}]+)|([^ +#{_UNSPACED}]+(?:\+\+|[+#](?!\S))?)")
_PUNCTUATION = re.compile(r"""[\s\0-"$-*,-/:-@\[-`{-\xbf\u2000-\u2bff\u3000-\u303f\ufe0f\U0001f000-\U0001faff]+""")
_UNWRITTEN = re.compile("['\u2019\u0300-\u036f]")  # apostrophes and accents, which people often leave out
_TRADEMARKS = re.compile("[\u2120\u2122]")  # normalisation would turn these into letters
_LETTERS_OR_DIGITS = re.compile(r"\d+|[^\d+#]+")


def terms_of(text: str) -> list[str]:
    """Words without case or accents. A script that has no spaces gives its characters, and each pair of them."""
    text = unicodedata.normalize("NFKD", _TRADEMARKS.sub(" ", text))
    text = unicodedata.normalize("NFC", _UNWRITTEN.sub("", text)).casefold()
    terms = []
    for run, word in _TERM.findall(_PUNCTUATION.sub(" ", text)):
        terms += [word[:MAX_LETTERS]] if word else [*run, *map(str.__add__, run, run[1:])]
    return terms


def parts_of(term: str) -> list[str]:
    """The runs of letters and of digits in a model number or a name with symbols, each marked with `PART`."""
    parts = [] if term.isalpha() else _LETTERS_OR_DIGITS.findall(term)
    return [PART + part for part in parts if part != term]


class Vocabulary:
    """Numbers the terms in use. The number of one that is removed goes to the next that is added."""

    def __init__(self, language: str) -> None:
        if language not in (known := ["none", *Stemmer.algorithms()]):
            raise InputError(f"setting search.language: {unknown('language', language, known)}")
        self._stemmer, self._stemming = None if language == "none" else Stemmer.Stemmer(language), threading.Lock()
        self.number_of: dict[str, int] = {}
        self._by_stem: dict[str, list[int]] = {}  # only the terms that differ from their stem
        self._free: list[int] = []
        self._letters = np.zeros((0, MAX_LETTERS), np.uint16)
        self._lengths = np.zeros(0, np.uint8)
        self._alphabets = np.zeros(0, np.uint64)  # a bit for each letter, which rules most words out at a glance

    def stem(self, term: str) -> str:
        """By the language's Snowball stemmer, which one thread at a time may use."""
        if self._stemmer is None or not term.isalpha():
            return term
        with self._stemming:
            return self._stemmer.stemWord(term)

    def add(self, term: str) -> int:
        number = self.number_of[term] = self._free.pop() if self._free else len(self.number_of)
        if number == len(self._lengths):
            arrays = self._letters, self._lengths, self._alphabets
            self._letters, self._lengths, self._alphabets = (resized(array, 2 * number + 256) for array in arrays)
        if not term.startswith(PART):  # a part is found only as it is
            letters = _letters_of(term)
            self._letters[number, : len(term)] = letters
            self._lengths[number], self._alphabets[number] = len(term), _alphabet(letters)
        if (stem := self.stem(term)) != term:
            self._by_stem.setdefault(stem, []).append(number)
        return number

    def remove(self, term: str) -> None:
        self._free.append(number := self.number_of.pop(term))
        self._lengths[number] = 0
        if (stem := self.stem(term)) != term:
            self._by_stem[stem].remove(number)
            if not self._by_stem[stem]:
                del self._by_stem[stem]

    def forms(self, term: str) -> dict[int, float]:
        """The closeness, by number, of the term itself, of those with its stem, and of the term as a part of a word."""
        stem = self.stem(term)
        found = dict.fromkeys(self._by_stem.get(stem, ()), SAME_STEM)
        for form, closeness in ((stem, SAME_STEM), (PART + term, IN_WORD), (term, 1.0)):
            if form in self.number_of:
                found[self.number_of[form]] = closeness
        return found

    def variants(self, term: str, may_be_typo: bool = True) -> list[tuple[int, float]]:
        """Numbers with their closeness. Only a word that no item has in any form is taken for a typo."""
        forms = self.forms(term)
        if len(term) < 3 or term.isdigit() or term[-1] in SYMBOLS:
            return list(forms.items())
        typos = 0 if forms or not may_be_typo or len(term) < 4 else 1 if len(term) < 8 else 2
        closeness = np.zeros(len(self.number_of) + len(self._free), np.float32)
        edits = np.empty((MAX_LETTERS + 1, MAX_LETTERS + 1), np.int64)
        _compare(_letters_of(term), typos, self._letters, self._lengths, self._alphabets, edits, closeness)
        near = np.flatnonzero(closeness)
        near = near[np.argsort(-closeness[near], kind="stable")[:MAX_VARIANTS]]
        return list((dict(zip(near.tolist(), closeness[near].tolist(), strict=True)) | forms).items())


def _letters_of(term: str) -> np.ndarray:
    return np.frombuffer(term.encode("utf-32-le", "replace"), np.uint32).astype(np.uint16)


@kernel
def _alphabet(letters: np.ndarray) -> np.uint64:
    bits = np.uint64(0)
    for letter in letters:
        bits |= np.uint64(1) << np.uint64(letter % 64)
    return bits


@kernel
def _has_more_bits(bits: np.uint64, count: int) -> bool:
    for _ in range(count):
        bits &= bits - np.uint64(1)
    return bool(bits != 0)


@kernel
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
    letters: np.ndarray,
    lengths: np.ndarray,
    alphabets: np.ndarray,
    edits: np.ndarray,
    closeness: np.ndarray,
) -> None:
    """A prefix match is a word that the typed one begins, or that it ends with a letter or two more."""
    alphabet = _alphabet(typed)
    for number in range(len(closeness)):
        length = int(np.int64(lengths[number]))
        if length < 3 or _has_more_bits(alphabet & ~alphabets[number], 2):
            continue
        word, longer, same = letters[number, :length], length - len(typed), 0
        while same < min(length, len(typed)) and word[same] == typed[same]:
            same += 1
        if longer and (same == len(typed) or (same == length and -longer <= min(length - 2, 2))):
            closeness[number] = PREFIX - 0.01 * abs(longer)
        elif typos and abs(longer) <= typos and not _has_more_bits(alphabet ^ alphabets[number], 2 * typos):
            distance = _distance(typed, word, edits)
            if distance <= typos:
                closeness[number] = ONE_TYPO if distance == 1 else TWO_TYPOS
