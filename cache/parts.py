"""Encoded clips, kept beside a cache until it is whole, so that a killed build continues."""

from pathlib import Path

import safetensors.numpy

from ..common.files import write_atomic
from .contents import Clips


class Parts:
    """A part's name is a fingerprint of all that decides its numbers, so old and new never mix."""

    def __init__(self, cache: Path) -> None:
        self.folder = cache.with_name(f".{cache.name}.parts")

    def __contains__(self, name: str) -> bool:
        return (self.folder / name).exists()

    def save(self, name: str, clips: Clips) -> None:
        self.folder.mkdir(exist_ok=True)
        write_atomic(self.folder / name, safetensors.numpy.save({k: v.copy() for k, v in clips.arrays().items()}))

    def load(self, name: str) -> Clips:
        return Clips(**safetensors.numpy.load_file(self.folder / name))

    def discard(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def clear(self) -> None:
        if self.folder.exists():
            for path in self.folder.iterdir():
                path.unlink()
            self.folder.rmdir()
