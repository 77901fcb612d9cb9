"""A stable sort of more rows than memory holds: sorted runs on disk, then one merge."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

RUN_BYTES = 128 << 20
PAGES_A_RUN = 64


class Sorter:
    """Sorts by the column `order`. Equal rows keep the order in which they were added."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: list[pl.DataFrame] = []
        self._waiting_bytes = 0.0
        self._runs: list[list[Path]] = []

    def add(self, frame: pl.DataFrame) -> None:
        self._waiting.append(frame)
        self._waiting_bytes += frame.estimated_size()
        if self._waiting_bytes >= RUN_BYTES:
            self._spill()

    def _sorted_waiting(self) -> pl.DataFrame:
        return pl.concat(self._waiting).sort("order", maintain_order=True)

    def _spill(self) -> None:
        run, pages = self._sorted_waiting(), list[Path]()
        for page in run.iter_slices(run.height // PAGES_A_RUN + 1):
            pages.append(self._folder / f"run-{len(self._runs)}-{len(pages)}.parquet")
            page.write_parquet(pages[-1], compression="lz4", statistics=False)
        self._runs.append(pages)
        self._waiting, self._waiting_bytes = [], 0

    def frames(self) -> Iterator[pl.DataFrame]:
        """Holds one page of each run at a time. It can be called again."""
        if self._waiting and not self._runs:
            yield self._sorted_waiting()
            return
        if self._waiting:
            self._spill()
        pages = [(pl.read_parquet(page, glob=False) for page in run) for run in self._runs]
        heads = {run: head for run, each in enumerate(pages) if (head := next(each, None)) is not None}
        while heads:
            # Nothing unread comes before the end of the page that ends first.
            bound, ending = min((head["order"][-1], run) for run, head in heads.items())
            taken = []
            for run, head in heads.items():
                count = head["order"].search_sorted(bound, "right" if run <= ending else "left")
                taken.append(head[:count])
                heads[run] = head[count:]
            if (following := next(pages[ending], None)) is None:
                del heads[ending]
            else:
                heads[ending] = following
            yield pl.concat(taken).sort("order", maintain_order=True)
