"""The ground truth of the simulated site.

Users, items and visits are numbers, and everything about them is a hash of that number and the seed.
So nothing is stored for each of them, and a site of any size or age takes the same memory.
"""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

import numpy as np

from freshrec.simulator.words import COUNTRIES, HEADLINES, WORDS_A_TOPIC, vocabulary

HOUR = 3600.0
SOURCES = 20
Raw = dict[str, Any]


class Draw(IntEnum):
    """The names of independent streams of random numbers."""

    SOURCE = auto()
    SOURCE_QUALITY = auto()
    LUCK = auto()
    PRICE = auto()
    SHORT = auto()
    WORDS = auto()
    LASTING = auto()
    PHASE = auto()
    PASSING = auto()
    SEGMENT = auto()
    COUNTRY = auto()
    SESSION = auto()
    VISITOR = auto()
    PHONE = auto()
    SHOWN_TOPIC = auto()
    SHOWN_AGE = auto()
    CLICK = auto()


@dataclass(frozen=True)
class World:
    """`users` and `items` are how many are active at once. As new ones arrive, the oldest fall out of use.

    Item number 7 has the id "a7", and user number 7 the id "u7".
    """

    seed: int = 0
    users: int = 1000
    items: int = 600
    topics: int = 12
    start: float = 1_798_761_600.0  # 2027-01-01
    visits_per_second: float = 5.0
    new_items_per_hour: float = 60.0
    new_users_per_hour: float = 0.0
    taste_seconds: float = 6 * HOUR  # how long a passing interest lasts
    list_length: int = 8  # of the site's own lists

    def __post_init__(self) -> None:
        if self.users < 1 or not 1 <= self.topics <= self.items:
            raise ValueError("a world needs a user, a topic, and an item for each topic")
        if min(self.visits_per_second, self.taste_seconds) <= 0:
            raise ValueError("visits_per_second and taste_seconds must be above zero")
        if min(self.new_items_per_hour, self.new_users_per_hour) < 0:
            raise ValueError("new_items_per_hour and new_users_per_hour cannot be negative")

    def uniform(self, draw: Draw, numbers: np.ndarray) -> np.ndarray:
        """A fixed value in [0, 1) for each number: the output function of SplitMix64."""
        salt = np.uint64((self.seed * len(Draw) + draw) * 0xD1342543DE82EF95 % 2**64)
        mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + salt
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53

    def pick(self, draw: Draw, numbers: np.ndarray, choices: int) -> np.ndarray:
        return (self.uniform(draw, numbers) * choices).astype(np.int64)

    def items_by(self, times: np.ndarray) -> np.ndarray:
        """How many items have ever been published at each time."""
        return self.items + ((times - self.start) * self.new_items_per_hour / HOUR).astype(np.int64)

    def users_by(self, times: np.ndarray) -> np.ndarray:
        return self.users + ((times - self.start) * self.new_users_per_hour / HOUR).astype(np.int64)

    def published(self, items: np.ndarray) -> np.ndarray:
        """The first items came out over the day before the start."""
        later = items + 1 - self.items
        return self.start + later * np.where(later > 0, HOUR / (self.new_items_per_hour or 1), 24 * HOUR / self.items)

    def topic(self, items: np.ndarray) -> np.ndarray:
        return items % self.topics

    def quality(self, items: np.ndarray) -> np.ndarray:
        """From 0 to 1. The item's source and price tell about half of it."""
        source = self.uniform(Draw.SOURCE_QUALITY, self.pick(Draw.SOURCE, items, SOURCES))
        return 0.42 * source + 0.13 * (1 - self.uniform(Draw.PRICE, items)) + 0.45 * self.uniform(Draw.LUCK, items)

    def price(self, items: np.ndarray) -> np.ndarray:
        return (2 * 50 ** self.uniform(Draw.PRICE, items)).round(2)

    def is_short(self, items: np.ndarray) -> np.ndarray:
        return self.uniform(Draw.SHORT, items) < 0.5

    def tastes(self, users: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each user's lasting topic, and the passing one, which changes at a different moment for each."""
        spell = ((times - self.start) / self.taste_seconds + self.uniform(Draw.PHASE, users)).astype(np.int64)
        return self.pick(Draw.LASTING, users, self.topics), self.pick(Draw.PASSING, users + (spell << 32), self.topics)

    def appeal(self, users: np.ndarray, items: np.ndarray, times: np.ndarray, phone: np.ndarray) -> np.ndarray:
        """The chance of a click on an item that the user looks at. Phones favour short items, and desktops long."""
        lasting, passing = self.tastes(users, times)
        topic = self.topic(items)
        liked = (topic == lasting) | (topic == passing)
        odds = np.exp(-3.2 + 2.7 * liked + 4 * (self.quality(items) - 0.5) + 0.6 * (self.is_short(items) == phone))
        return odds / (1 + odds)

    def item_events(self, items: np.ndarray) -> list[Raw]:
        topics = vocabulary(self.topics)
        rows = zip(
            items.tolist(),
            self.topic(items).tolist(),
            self.published(items).round(3).tolist(),
            self.pick(Draw.WORDS, items, WORDS_A_TOPIC * (WORDS_A_TOPIC - 1) * len(HEADLINES)).tolist(),
            self.pick(Draw.SOURCE, items, SOURCES).tolist(),
            self.price(items).tolist(),
            self.is_short(items).tolist(),
            strict=True,
        )
        events = []
        for item, topic, published, wording, source, price, short in rows:
            category, words = topics[topic]
            rest, first = divmod(wording, WORDS_A_TOPIC)
            headline, step = divmod(rest, WORDS_A_TOPIC - 1)
            tags = [words[first], words[(first + 1 + step) % WORDS_A_TOPIC]]
            fields = {
                "title": HEADLINES[headline].format(*tags),
                "category": category,
                "tags": tags,
                "source": f"desk-{source}",
                "length": "short" if short else "long",
                "price": price,
                "published": published,
            }
            events.append({"type": "item", "item": f"a{item}", "fields": fields})
        return events

    def user_events(self, users: np.ndarray) -> list[Raw]:
        """For two users in three, `segment` follows the lasting topic. `country` tells nothing."""
        random = self.pick(Draw.SEGMENT, users, 3 * self.topics)
        segments = np.where(random < self.topics, random, self.pick(Draw.LASTING, users, self.topics))
        rows = zip(users.tolist(), segments.tolist(), self.pick(Draw.COUNTRY, users, len(COUNTRIES)), strict=True)
        return [
            {"type": "user", "user": f"u{user}", "fields": {"segment": f"s{segment}", "country": COUNTRIES[country]}}
            for user, segment, country in rows
        ]


def attention(positions: int) -> np.ndarray:
    """The chance that each position of a list is looked at."""
    return 1 / np.sqrt(1 + np.arange(positions))
