"""The text of an item that is embedded."""

import re

from freshrec.core.events import Fields
from freshrec.online_models.catalogue.cells import RESERVED, as_text, is_id, values_of

MAX_CHARACTERS = 1000
_NOT_WORDS = re.compile(r"https?://.*|\d{4}-\d\d-\d\d\S*|[\W\d_]*", re.DOTALL)  # an address, a date or a number


def item_text(fields: Fields, named: list[str] | None) -> str:
    """The title, then the named fields in their order, or else all that hold words, the shortest first."""
    if named is None:
        values = (value for name in fields.keys() - RESERVED if not is_id(name) for value in values_of(fields[name]))
        words = [value for value in values if isinstance(value, str) and not _NOT_WORDS.fullmatch(value)]
        others = sorted(words, key=lambda text: (len(text), text))
    else:
        others = [as_text(value) for name in named for value in values_of(fields.get(name))]
    parts = dict.fromkeys(part.strip() for part in [*map(as_text, values_of(fields.get("title"))), *others])
    return ". ".join(filter(None, parts))[:MAX_CHARACTERS]
