"""The files beside an SQLite store that hold its large arrays: the snapshot, and each trained model.

A file is written and synced under a new name, then a commit names it, and only then are the older ones deleted. So a
crash at any step leaves the store with a whole file, and at worst one too many.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from freshrec.core.errors import Unavailable
from freshrec.online_models.structures.array_file import map_arrays, preload, write_arrays
from freshrec.online_models.structures.slots import State


class ArrayFiles:
    """A file's name is the database's, its kind and a random part, such as `state.db-snapshot-5f0c2a91d4e7b368`."""

    def __init__(self, database: Path, preloads: bool = False) -> None:
        """A server `preloads` each file that it reads. Any other program pays only for the pages that it touches."""
        self._folder, self._prefix, self._preloads = database.absolute().parent, database.name, preloads

    def write(self, kind: str, arrays: State) -> str:
        path = self._folder / f"{self._prefix}-{kind}-{secrets.token_hex(8)}"
        try:
            write_arrays(path, arrays)
            self._sync_folder()
        except OSError as error:
            self.delete(path.name)
            raise Unavailable(f"{path}: {error.strerror}") from None
        return path.name

    def read(self, name: str) -> State | None:
        """None if the file is gone, as it is once another has replaced it."""
        try:
            arrays = map_arrays(self._folder / name)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Unavailable(f"{self._folder / name}: {error.strerror}") from None
        if self._preloads:
            preload(arrays)
        return arrays

    def size(self) -> int:
        """The bytes that the files take on disk, which leaves their holes out."""
        total = 0
        for path in self._folder.glob(f"{self._prefix}-*-*"):
            with suppress(FileNotFoundError):
                found = path.stat()
                total += found.st_blocks * 512 if os.name == "posix" else found.st_size
        return total

    def delete(self, name: str) -> None:
        with suppress(OSError):  # Windows keeps a file that is mapped, until a later `delete_others`
            (self._folder / name).unlink()

    def delete_others(self, kind: str, kept: str) -> None:
        for path in self._folder.glob(f"{self._prefix}-{kind}-*"):
            if path.name != kept:
                self.delete(path.name)

    def _sync_folder(self) -> None:
        if os.name == "posix":
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
