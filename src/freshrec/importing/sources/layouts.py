"""The layout of a file's columns: which mark is decimal, whether the day comes first, what a small time counts.

Some cells can be read in two ways, such as 1.200 and 03/12/2026. The other cells of the column decide, and if
they do not, the other columns of the file. The messages of a topic are each read alone, so only settings decide.
"""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from freshrec.core.errors import InputError
from freshrec.core.settings.sources import SourceSettings


class Question(NamedTuple):
    """A yes-or-no question about a column, and the setting that answers it."""

    setting: str
    wording: str
    flags: str


DECIMAL_COMMA = Question("decimal_comma", "which mark is the decimal one", "--decimal-comma or --decimal-point")
DAY_FIRST = Question("day_first", "which is the month", "--day-first or --month-first")
COUNTS_SECONDS = Question("", "whether it counts seconds or days", "--time-format")


class Layouts:
    """What the cells read so far show about each column. `lines` are those of the rows that are being read."""

    def __init__(self, source: SourceSettings, is_file: bool = False, has_semicolons: bool = False) -> None:
        self.source, self.is_file, self.has_semicolons = source, is_file, has_semicolons
        self.lines = pl.Series(dtype=pl.Int64)
        self.is_complete = False  # every row of the file has been seen
        self._evidence: dict[tuple[Question, str], dict[bool, str]] = {}  # a cell for each answer
        self._ambiguous: dict[tuple[Question, str, bool | None], str] = {}  # the first cell, also by its default
        self._kinds: dict[tuple[str, str], bool] = {}

    def holds(self, name: str, kind: str, test: Callable[[], bool]) -> bool:
        """Whether a column holds values of this kind. The first rows that raise the question settle it."""
        if (name, kind) not in self._kinds:
            self._kinds[name, kind] = test()
        return self._kinds[name, kind]

    def observe(self, question: Question, name: str, answer: bool, cells: pl.Series, shows: pl.Series) -> None:
        """Records that the cells where `shows` holds can be read only with this answer."""
        if self.is_file and shows.any():
            self._evidence.setdefault((question, name), {}).setdefault(answer, self._first(cells, shows))

    def ask(
        self, question: Question, name: str, cells: pl.Series, ambiguous: pl.Series, default: bool | None = None
    ) -> bool | None:
        """The answer for the cells where `ambiguous` holds, or None if there is none yet."""
        if (setting := getattr(self.source, question.setting, None)) is not None:
            return bool(setting)
        if self.is_file and ambiguous.any():
            self._ambiguous.setdefault((question, name, default), self._first(cells, ambiguous))
        return self._answer(question, name, default)

    def _first(self, cells: pl.Series, where: pl.Series) -> str:
        index = where.arg_true()[0]
        return f"{cells[index][:40]!r} on line {self.lines[index]}"

    def _answer(self, question: Question, name: str, default: bool | None) -> bool | None:
        if own := self._evidence.get((question, name)):
            return next(iter(own)) if len(own) == 1 else None
        others = {answer for (asked, _), shown in self._evidence.items() if asked == question for answer in shown}
        return others.pop() if len(others) == 1 else default

    @property
    def needs_more_rows(self) -> bool:
        """Whether a column has an ambiguous cell that rows further on may explain."""
        return not self.is_complete and any(key[:2] not in self._evidence for key in self._ambiguous)

    def check(self) -> None:
        """Raises `InputError` for an ambiguous cell that nothing explains."""
        for (question, name, default), cell in self._ambiguous.items():
            if self._answer(question, name, default) is None:
                both = " and ".join(self._evidence.get((question, name), {}).values())
                cause = f"the column has both {both}" if both else "nor does any other row"
                text = ", or keep the column as text with CAST(COLUMN AS TEXT)" if "." in name else ""
                raise InputError(
                    f"{name}: {cell} does not show {question.wording}, {'and ' * bool(both)}{cause}; "
                    f"give {question.flags}{text}"
                )
