"""The tar files of a dataset folder, and the work in progress between runs.

A packed video always lies in exactly one place: in a shard, or alone in a piece under `.packing/`.
Shards are joined from pieces and split back into them, so no change of plan decodes a video twice.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np

from ..common.files import atomic, read_note, write_atomic, write_note
from ..common.formats import digest
from ..dataset.samples import BLOCK, END_OF_TAR, FIRST_NAME, Entry, index_samples, read_about

SCRATCH = ".packing"
SHARD_NAME = re.compile(r"(train|val|test)-\d{6}\.tar")

Video = tuple[str, str]  # split, video_id


class ShardStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self.scratch = folder, folder / SCRATCH
        self.scratch.mkdir(exist_ok=True)
        paths = sorted(path for path in folder.iterdir() if SHARD_NAME.fullmatch(path.name))
        self.foreign = {path.name for path in paths if not self._is_ours(path)}
        self.shards = {path.name: self._index(path) for path in paths if path.name not in self.foreign}
        self.pieces: dict[Video, list[Entry]] = {}
        for path in self.scratch.glob("*.piece"):
            if entries := index_samples(path.read_bytes()):
                self.pieces[split_of(path.name), entries[0].video_id] = entries

    def places(self) -> dict[Video, tuple[Path, list[Entry]]]:
        """Each packed video's file, and its clips in that."""
        in_shards = {}
        for shard, entries in sorted(self.shards.items()):
            split, path = split_of(shard), self.folder / shard
            in_shards |= {
                (split, name): (path, list(clips)) for name, clips in groupby(entries, attrgetter("video_id"))
            }
        return in_shards | {video: (self._piece(video), entries) for video, entries in self.pieces.items()}

    def homes(self) -> dict[Video, str]:
        """The shard that each video is in, or was last meant for."""
        planned = read_note(self.scratch / "plan.json").items()
        homes = {
            (split_of(shard), name): shard for shard, names in planned if shard not in self.foreign for name in names
        }
        return homes | {video: shard for shard in self.shards for video in self.videos_in(shard)}

    def remember_homes(self, homes: Mapping[Video, str]) -> None:
        write_note(
            self.scratch / "plan.json", {k: [v[1] for v in some] for k, some in groupby(homes, homes.__getitem__)}
        )

    def videos_in(self, shard: str) -> list[Video]:
        return list(dict.fromkeys((split_of(shard), entry.video_id) for entry in self.shards.get(shard, [])))

    def is_whole(self, shard: str) -> bool:
        size = sum(entry.size for entry in self.shards[shard]) + len(END_OF_TAR)
        return (self.folder / shard).stat().st_size == size

    def add(self, video: Video, samples: bytes) -> None:
        write_atomic(self._piece(video), samples)
        self.pieces[video] = index_samples(samples)

    def discard(self, video: Video) -> None:
        self._piece(video).unlink(missing_ok=True)
        self.pieces.pop(video, None)

    def join(self, shard: str, videos: list[Video]) -> None:
        entries = []
        with atomic(self.folder / shard) as scratch, scratch.open("wb") as tar:
            for video in videos:
                offset = tar.tell()
                entries += [replace(entry, offset=offset + entry.offset) for entry in self.pieces[video]]
                tar.write(self._piece(video).read_bytes())
            tar.write(END_OF_TAR)
        self.shards[shard] = self._remember(self.folder / shard, entries)
        for video in videos:
            self.discard(video)

    def split(self, shard: str) -> None:
        """Turn a shard back into pieces, as far as it is intact. A piece already there is the newer."""
        tar = (self.folder / shard).read_bytes()
        for video_id, group in groupby(index_samples(tar), lambda entry: entry.video_id):
            if (video := (split_of(shard), video_id)) not in self.pieces:
                self.add(video, b"".join(tar[each.offset : each.offset + each.size] for each in group))
        self.remove(shard)

    def remove(self, shard: str) -> None:
        (self.folder / shard).unlink()
        (self.scratch / f"{shard}.json").unlink(missing_ok=True)
        del self.shards[shard]

    def clear(self) -> None:
        for shard in list(self.shards):
            self.remove(shard)
        for video in list(self.pieces):
            self.discard(video)
        self.remember_homes({})

    def _is_ours(self, shard: Path) -> bool:
        with shard.open("rb") as tar:
            return bool(FIRST_NAME.match(tar.read(BLOCK))) or (self.scratch / f"{shard.name}.json").exists()

    def _piece(self, video: Video) -> Path:
        return self.scratch / f"{video[0]}-{digest(video[1])}.piece"

    def _index(self, shard: Path) -> list[Entry]:
        """Read the shard through, unless a note from an earlier run still describes this very file."""
        known = read_note(self.scratch / f"{shard.name}.json")
        if known.get("stamp") == _stamp(shard):
            return [Entry(**entry) for entry in known["entries"]]
        return self._remember(shard, index_samples(shard.read_bytes()))

    def _remember(self, shard: Path, entries: list[Entry]) -> list[Entry]:
        note = {"stamp": _stamp(shard), "entries": list(map(asdict, entries))}
        write_note(self.scratch / f"{shard.name}.json", note)
        return entries


def read_sample(path: Path, entry: Entry) -> bytes:
    with path.open("rb") as file:
        file.seek(entry.offset)
        return file.read(entry.size)


def read_times(path: Path, entries: list[Entry]) -> np.ndarray:
    return np.array([read_about(read_sample(path, entry))["times"] for entry in entries])


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:06}.tar"


def shard_number(name: str) -> int:
    return int(name.removesuffix(".tar").partition("-")[2])


def split_of(name: str) -> str:
    return name.partition("-")[0]


def _stamp(path: Path) -> list[int | str]:
    return [path.stat().st_size, path.stat().st_mtime_ns, *Entry.__annotations__]
