"""The library as the server has it."""

import threading
from pathlib import Path

from fastapi import HTTPException

from ...cache.file import open_cache
from ..library import Library, open_library


class Served:
    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.RLock()  # held while the library is searched or replaced
        self.stamp, self.library = path.stat().st_mtime_ns if path.exists() else 0, open_library(path)

    def current(self) -> Library:
        """Follow the file, as indexing replaces it."""
        with self.lock:
            if self.path.exists() and (now := self.path.stat().st_mtime_ns) != self.stamp:
                self.stamp, self.library = now, Library(open_cache(self.path), self.library)
            return self.library

    def file(self, video: str) -> Path:
        """Only what was indexed is ever served."""
        if (file := self.library.file(video)) is None:
            raise HTTPException(404, "This library has no such file.")
        if not file.is_file():
            raise HTTPException(
                404, "This file has moved, or its drive is not mounted. If it has moved, run prvr-search index again."
            )
        return file
