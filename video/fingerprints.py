"""Know a video by its content.

A fingerprint is a glance, which reads little, followed by a hash of every byte. So only files that look alike at a
glance need be read through to tell them apart. Version 0.1.0 stored the glance alone.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import xxhash

from ..common.formats import digest
from .frame_folder import Media, numbered_frames, read_frame

PROBE_BYTES = 1 << 16
GLANCE_LENGTH = 16


def glance(media: Media) -> str:
    if not isinstance(media, Path) or media.is_dir():
        names = [name for _, name in numbered_frames(media)]
        return digest(len(names), *(read_frame(media, names[at]) for at in (0, len(names) // 2, -1)))
    size, probes = media.stat().st_size, []
    with media.open("rb") as file:
        for offset in (0, size // 2, max(0, size - PROBE_BYTES)):
            file.seek(offset)
            probes.append(file.read(PROBE_BYTES))
    return digest(size, *probes)


def fingerprint(media: Media, known: str = "") -> str:
    """Changes with any byte, but not when the video is copied. `known` is as much of it as is at hand."""
    if is_whole(known):
        return known
    state = xxhash.xxh3_64()
    if isinstance(media, Path) and not media.is_dir():
        with media.open("rb") as file:
            hashlib.file_digest(file, lambda: state)  # pyright: ignore[reportArgumentType]
    else:
        for _, name in numbered_frames(media):
            state.update(read_frame(media, name))
    return (known or glance(media)) + state.hexdigest()


def is_whole(known: str) -> bool:
    return len(known) > GLANCE_LENGTH


def glance_in(known: str) -> str:
    return known[:GLANCE_LENGTH]


def among(videos: Iterable[str], others: Iterable[str]) -> list[bool]:
    """Which of these fingerprints are also in `others`, as far as both are known."""
    others = set(others)
    glances = set(map(glance_in, others))
    return [each in others or glance_in(each) in others or each in glances for each in videos]


def stamp(media: Path) -> str:
    """While this stays the same, so does the content."""
    statuses = [entry.stat() for entry in os.scandir(media)] if media.is_dir() else [media.stat()]
    return digest(sorted((status.st_size, status.st_mtime_ns) for status in statuses))
