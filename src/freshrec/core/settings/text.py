"""Settings of the pretrained model that embeds the text of items and searches."""

from typing import Annotated

from msgspec import Meta

from freshrec.core.settings.section import Section


class TextSettings(Section):
    model: Annotated[str, Meta(min_length=1)] | None = None  # a hub's name or a folder; off if not given
    fields: list[str] | None = None  # embedded after the title; those that search reads if not given
    query_prefix: str = ""  # some models were trained with one, such as "query: "
    item_prefix: str = ""
    min_similarity: Annotated[float, Meta(ge=0, lt=1)] = 0.25  # of a search's match, where unrelated texts have 0
    threads: Annotated[int, Meta(ge=1, le=256)] = 1
