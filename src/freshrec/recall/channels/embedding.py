"""Two-tower retrieval (Covington et al. 2016; Yi et al. 2019), and for `similar` the vectors that a site supplies.

    odds(j)   = exp(user vector · item vector(j)) * popularity(j)
    signal(j) = odds(j) / (the sum of the odds of j, of the most popular items and of the user's own)

That sum stands in for the softmax's, and takes no search. So an index is searched only to offer items.

It gives that signal twice: with the popularity now, and with the root of the item's clicks among all training
samples, which on a quiet site is the steadier estimate. The blend learns how far to trust each.
"""

from typing import NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.counts.click_prior import SCALES
from freshrec.online_models.structures.heap import NODE
from freshrec.online_models.structures.kernels import bulk_kernel, counter, inner_kernel
from freshrec.online_models.structures.ragged import Ragged, ends_of
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.batch_candidates import (
    CandidateLists,
    Offers,
    candidates_at,
    eligibility_of,
    move_offers,
)
from freshrec.recall.candidates import Candidates
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.loaded_model import REQUEST_ITEMS, LoadedTowers
from freshrec.recall.most_popular import most_popular
from freshrec.recall.request import RECENT_ITEMS, RequestContext
from freshrec.recall.request_batch import BatchArrays, RequestBatch, request_at
from freshrec.recall.supplied_vectors import SuppliedVectors
from freshrec.recall.two_tower.query_tower import learned_matches
from freshrec.recall.two_tower.signals import (
    CHANCE,
    LEADERS,
    NEARNESS,
    REFERENCE,
    EmbeddingView,
    UserQuery,
    find_totals,
    gather,
    list_leaders,
    offer,
    score,
    widen,
)
from freshrec.recall.two_tower.space import SLIGHT, Space, as_queries
from freshrec.recall.two_tower.user_vector import batch_inputs, user_inputs, user_vectors

SEARCHED = {"warm": 64, "cold": 16}  # results from each index, for a short list
# Behind a filter that the index's results fail, all eligible items are scored, or if they are more, the most popular.
MOST_SCORED, POPULAR_SCORED = 3000, 1000
DEEPER = 8  # times as many are searched where too few of the first are eligible
COLD_SHARE = 5  # one offer in this many goes to an item with no feedback
SUPPLIED = Signal("near in supplied embedding", likeness=1)
_SUPPLIED = NEARNESS + 1
_NO_KEYS = np.zeros(0, np.uint64)


class _User(NamedTuple):
    """What the user tower gave for one request."""

    space: Space
    query: np.ndarray  # a matrix of one row
    direction: np.ndarray
    is_known: bool
    found: dict[str, np.ndarray]  # by index, if it has been searched


class _Search:
    """One request's search of the indexes."""

    def __init__(self, user: _User) -> None:
        self._user, self._found = user, dict(user.found)
        self._among: dict[str, np.ndarray] = {}

    def restrict(self, bitmaps: dict[str, np.ndarray]) -> None:
        self._among, self._found = bitmaps, {}

    def keys(self, depth: int) -> np.ndarray:
        """For an unknown user the most popular items are enough at first."""
        found = []
        for name, partition in self._user.space.partitions.items() if self._user.is_known or depth > 1 else ():
            if len(self._found.get(name, ())) < (count := depth * SEARCHED[name]):
                self._found[name] = partition.nearest(self._user.query, count, self._among.get(name))[0]
            found.append(self._found[name][:count])
        return found[0] if len(found) == 1 else np.concatenate([_NO_KEYS, *found])


class EmbeddingState(NamedTuple):
    """What the channel keeps for one request."""

    supplied: SuppliedVectors | None = None  # set if the request starts from a set of items
    space: Space | None = None  # set, with the rest, if the towers have something to go on
    view: EmbeddingView | None = None
    search: _Search | None = None


class UserQueries(NamedTuple):
    """What the channel keeps for a batch, with a row for each request."""

    first: EmbeddingView  # the view of the first request
    queries: np.ndarray
    directions: np.ndarray
    is_scored: np.ndarray  # whether the towers have something to go on
    is_searched: np.ndarray


class Embedding(Channel):
    name = LoadedTowers.name
    takes_batches = True

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        chances = [Signal("towers", share=0.2), Signal("towers, long run", share=0.2)]
        signals = [*chances, Signal("near in embedding", likeness=0.05, by_content=True), SUPPLIED]
        return signals if settings.embedding.enabled else []

    def gather(self, request: RequestContext) -> None:
        request.channel_state[self.name] = EmbeddingState()
        if (served := self._served()) is None:
            return
        space, supplied = served.space, None if request.ordered else served.supplied
        if not len(space) or not (len(request.liked) or (served.number and request.ordered)):
            request.channel_state[self.name] = EmbeddingState(supplied)
            return
        if (user := request.prepared.get(self.name)) is None or user.space is not space:
            inputs = user_inputs(space, self.models.catalogue.slots.arrays.key, request)
            vectors, weight = (user_vectors(space, inputs), 1) if request.ordered else (inputs.directions, SLIGHT)
            user = _User(space, as_queries(vectors, weight), inputs.directions[0], inputs.is_known[0], {})
        view, search = self._view(space, user.query[0], user.direction), _Search(user)
        request.channel_state[self.name] = EmbeddingState(supplied, space, view, search)
        find_totals(view, request.liked)

    def offer(self, request: RequestContext, k: int) -> None:
        """If too few items are eligible, it searches deeper where that may find enough, or scores popular ones."""
        candidate_set, eligibility = request.candidate_set, request.eligibility
        supplied, space, view, search = request.channel_state[self.name]
        for nearest in supplied.nearest(request.liked["slot"], k, eligibility) if supplied else ():
            candidate_set.offer(nearest, eligibility.arrays, self.bit)
        if space is None:
            return
        first = 1 if k <= SEARCHED["warm"] else 2 + k // SEARCHED["warm"]
        signal, cold = (CHANCE, k // COLD_SHARE) if request.ordered else (NEARNESS, 0)
        find, heaps = self.models.catalogue.slots.find, (np.empty(cold, NODE), np.empty(k, NODE))

        def offer_if(least: int) -> bool:
            return offer(view, signal, least, *heaps, candidate_set.arrays, eligibility.arrays, self.bit)

        if eligibility.is_narrow() and (pool := eligibility.pool().size) > MOST_SCORED and space.suits_filter(pool):
            search.restrict(space.bitmaps(self.models.catalogue.slots, eligibility.pool()))
        [newest] = space.late.nearest(view.user.query[None], SEARCHED["cold"])
        gather(view, found := find(search.keys(first)), newest, candidate_set.arrays)
        if offer_if(k):
            return
        is_narrow = eligibility.pool().size <= MOST_SCORED
        if not is_narrow and (not len(found) or DEEPER * len(eligibility.screened(found)) >= k):
            widen(view, eligibility.screened(find(search.keys(DEEPER * first))), candidate_set.arrays)
            if offer_if(k):
                return
        most = MOST_SCORED if is_narrow else min(max(POPULAR_SCORED, 3 * k), MOST_SCORED)
        widen(view, most_popular(view.popularity, eligibility, most), candidate_set.arrays)
        offer_if(0)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        supplied, _, view, _ = request.channel_state[self.name]
        if view is not None:
            score(view, candidates)
        if supplied:
            candidates.signals[:, self.column + _SUPPLIED] = supplied.likeness(request.liked["slot"], candidates.slots)

    def prepare_each(self, batch: RequestBatch) -> list[_User]:
        if not (kept := self._queries(batch)):
            return []
        space, (_, queries, directions, _, is_searched) = kept
        found = {name: iter(keys) for name, keys in _search_each(space, kept[1]).items()}
        return [
            _User(
                space, queries[n : n + 1], directions[n], is_known, {k: next(v) for k, v in found.items() if is_known}
            )
            for n, is_known in enumerate(is_searched.tolist())
        ]

    def offer_each(self, batch: RequestBatch, offers: Offers, k: int) -> Offers:
        """It offers from one search of each index, as `offer` does for a short list."""
        offers = offers.with_room(k)
        if kept := self._queries(batch):
            space, users = kept
            newest = space.late.nearest(users.queries, SEARCHED["cold"])
            heaps = newest, np.empty(k // COLD_SHARE, NODE), np.empty(k, NODE)
            keys, ends = _flattened(_search_each(space, users), users.is_searched)
            found = Ragged(self.models.catalogue.slots.find(keys), ends)
            _offer_each(users, batch.arrays, found, heaps, offers, CHANCE, self.bit)
        return offers

    def describe_each(self, batch: RequestBatch, lists: CandidateLists) -> None:
        if kept := self._queries(batch):
            _describe_each(kept[1], batch.arrays, lists)

    def matches(self, request: RequestContext) -> tuple[np.ndarray, np.ndarray]:
        """Returns the slots that the query tower finds for a gathered request's text, and the relevance of each."""
        _, space, view, _ = request.channel_state[self.name]
        if space is None:
            return np.zeros(0, np.int32), np.zeros(0)
        keys, relevance = learned_matches(space, request.text or "", view.user.query[:-1])
        slots = self.models.catalogue.slots.find(keys)
        return slots[slots != NOBODY], relevance[slots != NOBODY]

    def _served(self) -> LoadedTowers | None:
        served = self.models.attachments.get(self.name)
        if served and (served.changed or served.replayed):
            served.refresh(REQUEST_ITEMS)
        return served

    def _view(self, space: Space, query: np.ndarray, direction: np.ndarray) -> EmbeddingView:
        models, user = self.models, UserQuery(query, direction, np.empty(3))
        arrays = space.arrays, models.catalogue.slots.arrays, models.popularity.arrays
        room = np.empty(SCALES + 1), np.empty(SCALES * LEADERS + RECENT_ITEMS, REFERENCE), counter()
        list_leaders(view := EmbeddingView(user, *arrays, *room, self.column), models.latest)
        return view

    def _queries(self, batch: RequestBatch) -> tuple[Space, UserQueries] | None:
        """Runs the user tower for all requests at once, on first use."""
        if self.name not in batch.channel_state and (served := self._served()) and len(space := served.space):
            is_scored = (batch.arrays.requests["liked"] > 0) | (served.number > 0)
            inputs = batch_inputs(space, self.models.catalogue.slots.arrays.key, batch)
            queries, is_searched = as_queries(user_vectors(space, inputs), 1), is_scored & inputs.is_known
            view = self._view(space, queries[0], inputs.directions[0])
            users = UserQueries(view, queries, inputs.directions, is_scored, is_searched)
            batch.channel_state[self.name] = space, users
        return batch.channel_state.setdefault(self.name, None)


def _search_each(space: Space, users: UserQueries) -> dict[str, np.ndarray]:
    """By index, a row of keys for each request that `is_searched`."""
    queries = users.queries[users.is_searched]
    return {name: each.nearest(queries, SEARCHED[name]) for name, each in space.partitions.items() if len(queries)}


def _flattened(found: dict[str, np.ndarray], is_searched: np.ndarray) -> Ragged:
    keys = np.hstack(list(found.values())) if found else np.zeros((0, 0), np.uint64)
    return Ragged(keys.ravel(), ends_of((keys.shape[1] * is_searched).tolist()))


@inner_kernel
def _view_at(users: UserQueries, batch: BatchArrays, number: int) -> EmbeddingView:
    first = users.first
    user = UserQuery(users.queries[number], users.directions[number], first.user.totals)
    view = EmbeddingView(
        user,
        first.space,
        first.catalogue,
        first.popularity,
        first.scales,
        first.references,
        first.leaders,
        first.column,
    )
    find_totals(view, request_at(batch, number).liked)
    return view


@bulk_kernel
def _offer_each(
    users: UserQueries,
    batch: BatchArrays,
    found: Ragged,
    heaps: tuple[np.ndarray, np.ndarray, np.ndarray],
    offers: Offers,
    signal: int,
    bit: int,
) -> None:
    (newest, coldest, best), candidate_set = heaps, offers.candidate_set
    for number in range(len(users.queries)):
        if users.is_scored[number]:
            view, eligibility = (
                _view_at(users, batch, number),
                eligibility_of(offers, request_at(batch, number), number),
            )
            gather(view, found.values[found.ends[number] : found.ends[number + 1]], newest[number], candidate_set)
            offers.is_short[number] = not offer(view, signal, len(best), coldest, best, candidate_set, eligibility, bit)
            move_offers(offers, number)


@bulk_kernel
def _describe_each(users: UserQueries, batch: BatchArrays, lists: CandidateLists) -> None:
    for number in range(len(users.queries)):
        candidates = candidates_at(lists, number)
        if users.is_scored[number] and len(candidates.slots):
            score(_view_at(users, batch, number), candidates)
