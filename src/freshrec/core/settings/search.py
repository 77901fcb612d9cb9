"""Settings of search."""

from freshrec.core.settings.section import Section, Share


class SearchSettings(Section):
    fields: list[str] | None = None  # searched beside the title; all text fields if not given
    language: str = "english"  # of the stemmer, or "none"
    synonyms: list[list[str]] = []  # groups of words or phrases that find one another
    ranking: Share = 0.2  # how much of a match's relevance the blend and the ranker may take away
    preload: bool = False  # has no effect, and is accepted so that older config files load
