"""The tar files of a dataset folder, and the work in progress between runs.

A packed video always lies in exactly one place: in a shard, or alone in a piece under `.packing/`.
Shards are joined from pieces and split back into them, so no change of plan decodes a video twice.
"""

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

from ..common.files import atomic, write_atomic
from ..common.formats import digest
from .samples import END_OF_TAR, Entry, index_samples

Video = tuple[str, str]  # split, video_id


class ShardStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self.scratch = folder, folder / ".packing"
        self.scratch.mkdir(exist_ok=True)
        paths = sorted(folder.glob(f"*-{'[0-9]' * 6}.tar"))
        self.shards = {path.name: self._index(path) for path in paths}
        self.pieces: dict[Video, list[Entry]] = {}
        for path in self.scratch.glob("*.piece"):
            if entries := index_samples(path.read_bytes()):
                self.pieces[split_of(path.name), entries[0].video_id] = entries

    def sources(self) -> dict[Video, str]:
        """The fingerprint of the media that each packed video came from."""
        shards = self.shards.items()
        in_shards = {(split_of(name), each.video_id): each.source for name, entries in shards for each in entries}
        return in_shards | {video: entries[0].source for video, entries in self.pieces.items()}

    def videos_in(self, shard: str) -> list[Video]:
        return list(dict.fromkeys((split_of(shard), entry.video_id) for entry in self.shards.get(shard, [])))

    def is_whole(self, shard: str) -> bool:
        size = sum(entry.size for entry in self.shards[shard]) + len(END_OF_TAR)
        return (self.folder / shard).stat().st_size == size

    def first_samples(self, videos: Collection[Video]) -> Iterator[tuple[Entry, bytes]]:
        """The first clip of each of these videos that is in a shard."""
        for shard, entries in sorted(self.shards.items()):
            with (self.folder / shard).open("rb") as tar:
                for video_id, (first, *_) in groupby(entries, lambda entry: entry.video_id):
                    if (split_of(shard), video_id) in videos:
                        tar.seek(first.offset)
                        yield first, tar.read(first.size)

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

    def _piece(self, video: Video) -> Path:
        return self.scratch / f"{video[0]}-{digest(video[1])}.piece"

    def _index(self, shard: Path) -> list[Entry]:
        """Read the shard through, unless a note from an earlier run still describes this very file."""
        note = self.scratch / f"{shard.name}.json"
        known = json.loads(note.read_bytes()) if note.exists() else {}
        if known.get("stamp") == _stamp(shard):
            return [Entry(**entry) for entry in known["entries"]]
        return self._remember(shard, index_samples(shard.read_bytes()))

    def _remember(self, shard: Path, entries: list[Entry]) -> list[Entry]:
        note = {"stamp": _stamp(shard), "entries": list(map(asdict, entries))}
        write_atomic(self.scratch / f"{shard.name}.json", json.dumps(note))
        return entries


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:06}.tar"


def split_of(name: str) -> str:
    return name.partition("-")[0]


def _stamp(path: Path) -> list[int | str]:
    return [path.stat().st_size, path.stat().st_mtime_ns, *Entry.__annotations__]
