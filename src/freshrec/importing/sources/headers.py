"""The names that a mapping reads, and the row and the columns of a table that have them."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

from freshrec.core.errors import InputError
from freshrec.core.settings.sources import EVENT_KEYS, GROUPS, SourceSettings
from freshrec.importing.sources.dialects import GORSE_COLUMNS
from freshrec.importing.sources.expressions import Expression

_REQUIRED = ("type", "user", "item")


def mapped_names(source: SourceSettings) -> set[str]:
    """Every name that `map` and `where` may mean as a column."""
    names = set(GORSE_COLUMNS) if source.format == "gorse" else set()
    for text in filter(None, (source.where, *source.mapped.values())):
        names |= {text, *text.split("-")}
        with suppress(InputError):  # It may be a column's name, and if not, the mapping reports it.
            names.update(Expression("", text).inputs)
    return names


def header_index(rows: Sequence[Sequence[str]], source: SourceSettings) -> int:
    """Which of a table's first rows is its header: the one that has the most of the names that are read.

    With only one such name, the rows above must be narrower, as titles are. It could otherwise be a row of data.
    """
    wanted = {name.casefold() for name in (*mapped_names(source), *EVENT_KEYS)}
    counts = [len(wanted.intersection(cell.casefold() for cell in row)) for row in rows]
    widths = [sum(map(bool, row)) for row in rows]
    best = counts.index(max(counts))
    return best if counts[best] > 1 or widths[best] > max(widths[:best], default=0) else 0


def distinct(header: Sequence[str]) -> list[str]:
    """A name that is empty or stands twice gets its column's number, so that a map must say which it means."""
    counts = Counter(header)
    return [name if name and counts[name] == 1 else f"{name or 'column'}_{n}" for n, name in enumerate(header, 1)]


def spellings(names: Collection[str], source: SourceSettings) -> dict[str, str]:
    """New names for the columns that are read under another letter case, such as `user` for `User`.

    The optional keys of an event are matched in this way only if a required one is. Beside columns that are mapped
    by name, an `ID` or a `Value` is seldom the event's.
    """
    mapped = mapped_names(source)
    taken = {*source.mapped, *(["type"] if source.type else [])}
    renamed = _matches(names, mapped, mapped)
    if _matches(names, set(_REQUIRED) - taken, mapped):
        groups = {name.lower() for name in names if _is_miscased_field(name)}
        return _matches(names, {*EVENT_KEYS, *groups} - taken, mapped) | renamed
    return _matches(names, {"time"} - taken, mapped) | renamed


def _is_miscased_field(name: str) -> bool:
    group = name.partition(".")[0]
    return group not in GROUPS and group.lower() in GROUPS


def _matches(names: Collection[str], wanted: Collection[str], kept: Collection[str]) -> dict[str, str]:
    """For each wanted name that is absent, the one name that differs from it only in case, unless that is `kept`."""
    found = {}
    for name in sorted(set(wanted).difference(names)):
        alike = [each for each in names if each.casefold() == name.casefold()]
        if len(alike) == 1 and alike[0] not in kept:
            found[alike[0]] = name
    return found
