"""Notices an id that was probably meant as several, as in `exclude=a,b`."""

from freshrec.core.queries import Query
from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.structures.slots import NOBODY

_CHECKED = 8  # ids with commas, in each option


def comma_warnings(catalogue: Catalogue, query: Query) -> list[str]:
    """One warning for each option that has an unknown id whose parts between commas name known items."""
    warnings = []
    for option, ids in (("exclude", query.exclude), ("recent", query.recent), ("items", query.items)):
        for whole in [each for each in ids if "," in each][:_CHECKED]:
            slots = catalogue.find([whole, *(part.strip() for part in whole.split(","))])
            if slots[0] == NOBODY and (slots != NOBODY).any():
                warnings.append(
                    f"{option}: no item has the id {whole!r}. A comma is part of an id, so give each id by itself: "
                    f"{option}=a&{option}=b in a URL, or a list in JSON."
                )
                break
    return warnings
