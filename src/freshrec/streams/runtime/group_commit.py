"""Lets calls that wait for one another share a single sync to disk."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class GroupCommit(Generic[Request, Reply]):
    def __init__(self) -> None:
        self.turn = threading.Lock()  # held while a group is handled
        self._waiting: deque[tuple[Request, Future[Reply]]] = deque()

    def submit(self, request: Request, handle: Callable[[list[Request]], list[Reply]]) -> Reply:
        """The thread that gets the turn handles all waiting requests, in order. If that raises, they all raise."""
        own: Future[Reply] = Future()
        self._waiting.append((request, own))
        with self.turn:
            if not own.done():
                group = [self._waiting.popleft() for _ in range(len(self._waiting))]
                try:
                    for (_, future), reply in zip(group, handle([each for each, _ in group]), strict=True):
                        future.set_result(reply)
                except BaseException as error:
                    for _, future in group:
                        if not future.done():
                            future.set_exception(error)
        return own.result()
