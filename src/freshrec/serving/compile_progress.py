"""Shows that kernels are being compiled: as a counter on a terminal, and otherwise in the log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event
from tqdm import tqdm

logger = logging.getLogger(__name__)
_KERNELS_A_LOG_LINE = 25


class _Counter(event.Listener):
    def __init__(self, bar: tqdm) -> None:
        self._bar, self._compiled = bar, 0

    def on_start(self, _: event.Event) -> None:
        pass

    def on_end(self, _: event.Event) -> None:
        self._compiled += 1
        self._bar.update()
        if self._bar.disable and self._compiled % _KERNELS_A_LOG_LINE == 1:
            logger.info("compiling kernels, which later starts will reuse", extra={"compiled": self._compiled})


@contextmanager
def compile_progress() -> Iterator[None]:
    """Shows how many kernels have been compiled. Those from Numba's cache do not count, so a later start is silent."""
    with (
        tqdm(desc="compiling", unit=" kernels", disable=None, leave=False, delay=0.5) as bar,
        event.install_listener("numba:compile", _Counter(bar)),
    ):
        yield
