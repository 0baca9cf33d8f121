"""Encoded clips, kept beside a cache until it is whole, so that a killed build continues."""

import json
from pathlib import Path

import safetensors.numpy

from ..common.files import through_link, write_atomic
from ..common.formats import Json
from .contents import Clips


class Parts:
    """A part's name is a fingerprint of all that decides its numbers, so old and new never mix."""

    def __init__(self, cache: Path) -> None:
        self.folder = (file := through_link(cache)).with_name(f".{file.name}.parts")

    def __contains__(self, name: str) -> bool:
        return (self.folder / name).exists()

    def names(self, prefix: str) -> list[str]:
        return [path.name for path in self.folder.glob(f"{prefix}*")]

    def save(self, name: str, clips: Clips, note: Json | None = None) -> None:
        self.folder.mkdir(exist_ok=True)
        arrays = {key: array.copy() for key, array in clips.arrays().items()}
        write_atomic(self.folder / name, safetensors.numpy.save(arrays, {"note": json.dumps(note or {})}))

    def note(self, name: str) -> Json:
        with safetensors.safe_open(self.folder / name, "np") as part:
            return json.loads((part.metadata() or {}).get("note", "{}"))

    def load(self, name: str) -> Clips:
        return Clips(**safetensors.numpy.load_file(self.folder / name))

    def discard(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def clear(self) -> None:
        for path in self.folder.glob("*"):
            path.unlink()
        self.tidy()

    def tidy(self) -> None:
        if self.folder.exists() and not any(self.folder.iterdir()):
            self.folder.rmdir()
