"""A list for every user or item, made by the code that answers queries.

The models are loaded once, and forked processes share their pages. Only the parent reads the store and the ids.
"""

import gc
import math
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from msgspec.structs import replace
from tqdm import tqdm

from freshrec.core.errors import Unavailable
from freshrec.core.keys import key_of
from freshrec.core.queries import Query, check_query
from freshrec.core.settings import Settings
from freshrec.engine.users import StoredUser
from freshrec.serving.answers import Answers
from freshrec.serving.batch.ids import DistinctIds, item_ids, read_user_ids
from freshrec.serving.batch.table_file import table_file
from freshrec.serving.compile_progress import compile_progress
from freshrec.streams.admin.stored_state import StoredState, open_stored_state

PAGE = 256  # lists that a process makes at a time
WARMING_LISTS = 32  # made before the fork, so that each process need not load the kernels again
PART_ROWS = 100_000  # written at a time

Page = list[tuple[str, StoredUser]]  # users with their state, or items with none
Row = tuple[str, int, str, float, str | None]  # the user or source item, position, item, score, variant


@dataclass
class Written:
    lists: int = 0
    rows: int = 0


class ListMaker(NamedTuple):
    answers: Answers
    query: Query

    def rows(self, page: Page) -> list[Row]:
        rows: list[Row] = []
        is_similar = self.query.kind == "similar"
        for name, state in page:
            query = replace(self.query, items=[name]) if is_similar else replace(self.query, user=name)
            result = self.answers.answer_with(query, state)
            rows += [(name, place, entry.item, entry.score, result.variant) for place, entry in enumerate(result.items)]
        return rows

    def columns(self) -> list[str]:
        """Answers the query once, which also raises for a bad option."""
        has_variants = self.answers.answer(replace(self.query, user="anyone")).variant is not None
        first = "source" if self.query.kind == "similar" else "user"
        return [first, "position", "item", "score", *["variant"] * has_variants]


_maker: ListMaker  # set in each forked process


def write_lists(
    settings: Settings,
    path: Path,
    options: Mapping[str, Any],
    *,
    users: Path | None = None,
    similar: bool = False,
    processes: int = 1,
) -> Written:
    """Writes what `recommend` gives each user with these options, or what `similar` gives each item."""
    query = check_query("similar", {**options, "items": []}) if similar else check_query("recommend", options)
    written = Written()
    with table_file(path) as write, ExitStack() as stack:
        ids = stack.enter_context(closing(DistinctIds(read_user_ids(users)))) if users else None
        with compile_progress():
            state = stack.enter_context(open_stored_state(_without_threads(settings), neural=True))
            maker = ListMaker(Answers(state), replace(query, at=state.now()) if query.at is None else query)
            columns = maker.columns()
            if ids is None:
                every = item_ids(state.scorer.models.catalogue) if similar else state.user_ids()
                ids = stack.enter_context(closing(DistinctIds(every)))
            read = _item_page if similar else partial(_user_page, state, with_unknown=users is not None)
            maker.rows(read(next(ids.pages(WARMING_LISTS), [])))
        pages = map(read, stack.enter_context(closing(_with_progress(ids))))
        processes = min(processes, math.ceil(ids.count / PAGE))
        made = _in_parallel(maker, pages, processes) if processes > 1 else (maker.rows(page) for page in pages)
        write(_frames(chain.from_iterable(stack.enter_context(closing(made))), columns, written))
    return written


def _without_threads(settings: Settings) -> Settings:
    """OpenMP's pool does not survive a fork."""
    return replace(settings, embedding=replace(settings.embedding, threads=1))


def _with_progress(ids: DistinctIds) -> Generator[list[str], None, None]:
    with tqdm(total=ids.count, unit=" lists", unit_scale=True, disable=None, leave=False) as bar:
        for names in ids.pages(PAGE):
            yield names
            bar.update(len(names))


def _item_page(names: list[str]) -> Page:
    return [(name, StoredUser()) for name in names]


def _user_page(state: StoredState, names: list[str], with_unknown: bool) -> Page:
    """A deleted user gets no list, even when asked for by name."""
    deleted = state.scorer.models.deleted_users
    return [
        (name, user)
        for name, user in zip(names, state.stored_users(names), strict=True)
        if user.exists or (with_unknown and key_of(name) not in deleted)
    ]


def _frames(rows: Iterator[Row], columns: list[str], written: Written) -> Iterator[pl.DataFrame]:
    schema = {columns[0]: pl.String, "position": pl.Int32, "item": pl.String, "score": pl.Float64, "variant": pl.String}
    while True:
        frame = pl.DataFrame(list(islice(rows, PART_ROWS)), schema, orient="row")
        written.lists += int((frame["position"] == 0).sum())
        written.rows += len(frame)
        yield frame.select(columns)
        if len(frame) < PART_ROWS:
            return


def _in_parallel(maker: ListMaker, pages: Iterable[Page], processes: int) -> Generator[list[Row], None, None]:
    """Yields each page's rows in order, with no more than two pages a process under way."""
    gc.freeze()  # or a collection would touch, and so copy, every shared page
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start, (maker,))
    waiting: deque[Future[list[Row]]] = deque()
    try:
        for page in pages:
            waiting.append(pool.submit(_rows, page))
            if len(waiting) >= 2 * processes:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BrokenProcessPool:
        raise Unavailable("a process was killed, perhaps for lack of memory; try fewer --processes") from None
    finally:
        pool.shutdown(cancel_futures=True)
        gc.unfreeze()


def _start(maker: ListMaker) -> None:
    global _maker
    _maker = maker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the pool
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _rows(page: Page) -> list[Row]:
    return _maker.rows(page)
