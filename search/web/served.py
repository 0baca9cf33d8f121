"""The library as the server has it."""

import threading
from pathlib import Path

from fastapi import HTTPException

from ...cache.file import open_cache
from ..library import Library, open_library
from ..words.store import words_path


class Served:
    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.RLock()  # held while the library is searched or replaced
        self.stamp, self.library = self._stamp(), open_library(path)

    def current(self) -> Library:
        """Follow the file, as indexing replaces it."""
        with self.lock:
            if self.path.exists() and (now := self._stamp()) != self.stamp:
                self.stamp, self.library = now, Library(open_cache(self.path), self.library)
            return self.library

    def _stamp(self) -> list[int]:
        return [file.stat().st_mtime_ns for file in (self.path, words_path(self.path)) if file.exists()]

    def file(self, video: str) -> Path:
        """Only what was indexed is ever served."""
        if (file := self.library.file(video)) is None:
            raise HTTPException(404, "This library has no such file.")
        if not file.is_file():
            raise HTTPException(
                404, "This file has moved, or its drive is not mounted. If it has moved, run prvr-search index again."
            )
        return file
