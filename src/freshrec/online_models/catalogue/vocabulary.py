"""Splits text into terms, and finds the known terms that a typed one may mean."""

import re
import unicodedata

import numpy as np

from freshrec.online_models.structures.kernels import kernel, resized

MAX_LETTERS = 24  # a longer word is cut
MAX_VARIANTS = 32
STEM, ONE_TYPO, TWO_TYPOS = 0.7, 0.6, 0.45  # how close each is to the typed word, which itself is 1

_UNSPACED = "\u0e00-\u0eff\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"  # Thai, Lao, Chinese, Japanese, Korean
_TERM = re.compile(f"([{_UNSPACED}]+)|([^ {_UNSPACED}]+)")
_PUNCTUATION = re.compile(r"[\s\0-/:-@\[-`{-\xbf\u2000-\u206f\u3000-\u303f]+")
_UNWRITTEN = re.compile("['\u2019\u0300-\u036f]")  # apostrophes and accents, which people often leave out


def terms_of(text: str) -> list[str]:
    """Words without case or accents. A script that has no spaces gives its characters, and each pair of them."""
    text = unicodedata.normalize("NFC", _UNWRITTEN.sub("", unicodedata.normalize("NFKD", text))).casefold()
    terms = []
    for run, word in _TERM.findall(_PUNCTUATION.sub(" ", text)):
        terms += [word[:MAX_LETTERS]] if word else [*run, *map(str.__add__, run, run[1:])]
    return terms


class Vocabulary:
    """Numbers the terms in use. The number of one that is removed goes to the next that is added."""

    def __init__(self) -> None:
        self.number_of: dict[str, int] = {}
        self._free: list[int] = []
        self._letters = np.zeros((0, MAX_LETTERS), np.uint16)
        self._lengths = np.zeros(0, np.uint8)
        self._alphabets = np.zeros(0, np.uint64)  # a bit for each letter, which rules most words out at a glance

    def add(self, term: str) -> int:
        number = self.number_of[term] = self._free.pop() if self._free else len(self.number_of)
        if number == len(self._lengths):
            arrays = self._letters, self._lengths, self._alphabets
            self._letters, self._lengths, self._alphabets = (resized(array, 2 * number + 256) for array in arrays)
        letters = _letters_of(term)
        self._letters[number, : len(term)] = letters
        self._lengths[number], self._alphabets[number] = len(term), _alphabet(letters)
        return number

    def remove(self, term: str) -> None:
        self._free.append(self.number_of.pop(term))
        self._lengths[self._free[-1]] = 0

    def variants(self, term: str) -> list[tuple[int, float]]:
        """Numbers with their closeness, closest first. Only a word that no item has is taken for a typo."""
        exact = [(self.number_of[term], 1.0)] if term in self.number_of else []
        if len(term) < 3 or term.isdigit():
            return exact
        typos = 0 if exact or len(term) < 4 else 1 if len(term) < 8 else 2
        closeness = np.zeros(len(self.number_of) + len(self._free), np.float32)
        edits = np.empty((MAX_LETTERS + 1, MAX_LETTERS + 1), np.int64)
        _compare(_letters_of(term), typos, self._letters, self._lengths, self._alphabets, edits, closeness)
        near = np.flatnonzero(closeness)
        near = near[np.argsort(-closeness[near], kind="stable")[:MAX_VARIANTS]]
        return exact + list(zip(near.tolist(), closeness[near].tolist(), strict=True))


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
    """A stem is a word that the typed one begins, or that it ends with a letter or two more."""
    alphabet = _alphabet(typed)
    for number in range(len(closeness)):
        length = int(np.int64(lengths[number]))
        if length < 3 or _has_more_bits(alphabet & ~alphabets[number], 2):
            continue
        word, longer, same = letters[number, :length], length - len(typed), 0
        while same < min(length, len(typed)) and word[same] == typed[same]:
            same += 1
        if longer and (same == len(typed) or (same == length and -longer <= min(length - 2, 2))):
            closeness[number] = STEM - 0.01 * abs(longer)
        elif typos and abs(longer) <= typos and not _has_more_bits(alphabet ^ alphabets[number], 2 * typos):
            distance = _distance(typed, word, edits)
            if distance <= typos:
                closeness[number] = ONE_TYPO if distance == 1 else TWO_TYPOS
