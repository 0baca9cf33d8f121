"""A clip as a WebDataset sample: the tar members KEY.json, KEY.000.jpg and onwards."""

import json
import re
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

from zlib_ng import zlib_ng

from ..common.formats import Json, digest
from ..video.sampler import Clip
from ..video.timeline import Spans

BLOCK = tarfile.BLOCKSIZE
END_OF_TAR = bytes(2 * BLOCK)
ABOUT_BYTES = 1 << 15
FIRST_NAME = re.compile(rb"\w*-[0-9a-f]{16}-0\.json\0")  # how every shard of ours begins


@dataclass(frozen=True)
class Entry:
    """Where a sample lies in a file, and what it was made from."""

    video_id: str
    start: float
    end: float
    duration: float  # of the video
    source: str  # fingerprints of the media and of its events' times
    crc32: int  # of the whole sample
    offset: int
    size: int
    frames: int
    damaged: Spans  # of the video

    @property
    def content(self) -> str:
        """The fingerprint of the media."""
        return self.source.partition("-")[0]


def encode_samples(video_id: str, source: str, clips: list[Clip]) -> bytes:
    return b"".join(_encode_sample(video_id, source, number, clip, len(clips)) for number, clip in enumerate(clips))


def _encode_sample(video_id: str, source: str, number: int, clip: Clip, clips: int) -> bytes:
    # WebDataset cuts a name at its first dot, and one tar header holds only 100 bytes of it.
    key = f"{re.sub(r'[^A-Za-z0-9_]', '_', video_id)[:60]}-{digest(video_id)}-{number}"
    about = {"video_id": video_id, "start": clip.start, "end": clip.end, "times": clip.times}
    about |= {"duration": clip.duration, "clips": clips, "source": source, "frames_crc32": _checksum(clip.pictures)}
    about |= {name: value for name, value in {"padding": clip.padding, "damaged": clip.damaged}.items() if value}
    files = {"json": json.dumps(about).encode()} | {f"{n:03}.jpg": jpeg for n, jpeg in enumerate(clip.pictures)}
    parts = []
    for suffix, content in files.items():
        header = tarfile.TarInfo(f"{key}.{suffix}")
        header.size = len(content)
        parts += [header.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % BLOCK)]
    return b"".join(parts)


def decode_sample(sample: bytes) -> tuple[list[float], list[memoryview]]:
    """A sample's times and JPEGs."""
    about, *jpegs = (content for content, _ in _members(sample))
    return json.loads(bytes(about))["times"], jpegs


def read_about(start_of_sample: bytes) -> Json:
    """A sample's JSON, which lies within its first ABOUT_BYTES."""
    return json.loads(bytes(next(_members(start_of_sample))[0]))


def index_samples(tar: bytes) -> list[Entry]:
    """The samples in a shard or a piece of one, up to the last video whose clips are all intact."""
    entries, whole, offset, members = [], 0, 0, _members(tar)
    try:
        for content, _ in members:
            about = json.loads(bytes(content))
            jpegs, ends = zip(*(next(members) for _ in about["times"]))
            if ends[-1] > len(tar) or _checksum(jpegs) != about["frames_crc32"]:
                break
            crc32 = zlib_ng.crc32(memoryview(tar)[offset : ends[-1]])
            described = {name: about[name] for name in ("video_id", "start", "end", "duration", "source")}
            place = {"crc32": crc32, "offset": offset, "size": ends[-1] - offset}
            entries.append(Entry(**described, **place, frames=len(jpegs), damaged=about.get("damaged", [])))
            offset = ends[-1]
            whole = len(entries) if len(entries) - whole == about["clips"] else whole
    except ValueError, KeyError, TypeError, RuntimeError:
        pass  # the damage starts here
    return entries[:whole]


def _members(tar: bytes) -> Iterator[tuple[memoryview, int]]:
    """Each member's content and end. Reading only the size field is thirty times as fast as tarfile."""
    view, offset = memoryview(tar), 0
    while offset < len(tar) and tar[offset]:
        start, size = offset + BLOCK, int(tar[offset + 124 : offset + 135], 8)
        offset = start + size + -size % BLOCK
        yield view[start : start + size], offset


def _checksum(jpegs: Iterable[bytes | memoryview]) -> int:
    return reduce(lambda crc, jpeg: zlib_ng.crc32(jpeg, crc), jpegs, 0)
