"""Timed text from the files beside a video, and from the tracks inside it."""

import html
import io
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.codec.codec import Properties
from av.container import InputContainer
from av.error import FFmpegError
from av.stream import Discard

from ..common.errors import Unreadable
from .files import SUBTITLE_SUFFIXES, VIDEO_SUFFIXES
from .picture import readable
from .streams import open_media

MAX_BYTES, MAX_CHARACTERS = 20_000_000, 1000  # of a file, and of a line
ROLLS_WITHIN = 0.05  # seconds


class Line(NamedTuple):
    start: float
    end: float
    text: str


def tidy(lines: Iterable[Line]) -> list[Line]:
    """In order of time, each once, and without those that have no word."""
    cleaned = (
        Line(
            round(max(0, start), 3),
            round(max(0, start, end), 3),
            " ".join(text.replace("\0", "").split())[:MAX_CHARACTERS],
        )
        for start, end, text in lines
    )
    return sorted({line for line in cleaned if any(map(str.isalnum, line.text))})


def plain_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def names_in(sidecar: str) -> Iterator[str]:
    """What its video may be called, most exactly first: talk.en.srt is of talk.en or else of talk."""
    parts = plain_name(sidecar).split(".")
    return (".".join(parts[:count]) for count in range(len(parts) - 1, 0, -1))


def find_sidecars(videos: Iterable[Path]) -> dict[Path, list[Path]]:
    """A subtitle file belongs to the videos beside it whose name it has, even if those are not among these."""
    by_folder, found = defaultdict[Path, list[Path]](list), defaultdict[Path, list[Path]](list)
    for video in videos:
        by_folder[video.parent].append(video)
    for folder, own in by_folder.items():
        names = sorted(name for name in os.listdir(folder) if name[0] != ".")  # noqa: PTH208 (a Path each is slow)
        if not (sidecars := [name for name in names if name.lower().endswith(SUBTITLE_SUFFIXES)]):
            continue
        owners = defaultdict[str, set[Path]](set)
        for video in (*own, *(folder / name for name in names if name.rpartition(".")[2].lower() in VIDEO_SUFFIXES)):
            owners[plain_name(video.name)].add(video)
            owners[plain_name(video.stem)].add(video)
        for sidecar in sidecars:
            for video in next((owners[name] for name in names_in(sidecar) if name in owners), ()):
                found[video].append(folder / sidecar)
    return found


def read_sidecar(path: Path) -> list[Line]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(f"it is over {MAX_BYTES // 10**6} MB, which no subtitles are")
        text = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise Unreadable("it is not UTF-8 text. Save it as UTF-8") from None
    except OSError as error:
        raise Unreadable(f"it cannot be read ({error.strerror})") from None
    try:
        with av.open(
            io.BytesIO(f"{text}\n\n".encode()), "r", options={"format_whitelist": "srt,webvtt,ass"}
        ) as container:
            cues = list(_cues(container, origin=0))
    except FFmpegError:
        cues = []
    if not cues and text not in ("", "WEBVTT"):
        raise Unreadable("it has no timed lines of SubRip, WebVTT or ASS. Mend it, or fetch it again")
    return tidy(_unrolled(cues))


def read_tracks(path: Path) -> list[Line]:
    """Of every text track. Those made of pictures, as on DVDs, are passed over."""
    with readable(), open_media(path) as container:
        return tidy(_unrolled(_cues(container, (container.start_time or 0) / av.time_base)))


def _cues(container: InputContainer, origin: float) -> Iterator[Line]:
    tracks = [each for each in container.streams.subtitles if each.codec_context and _is_text(each.codec_context)]
    for other in container.streams:
        other.discard = Discard.default if other in tracks else Discard.all
    for packet in container.demux(*tracks) if tracks else ():
        if packet.size and packet.pts is not None and packet.time_base:
            start = float(packet.pts * packet.time_base) - origin
            yield Line(start, start + float((packet.duration or 0) * packet.time_base), _text_of(packet))


def _is_text(context: Any) -> bool:
    return bool(context.codec.properties & Properties.TEXT_SUB.value)


def _text_of(packet: Any) -> str:
    """FFmpeg turns every form into ASS, in which {\\p1} starts a drawing."""
    try:
        rows = [each.dialogue for each in packet.decode() if not re.search(rb"\\p[1-9]", each.ass)]
    except FFmpegError:
        return ""
    return html.unescape(b"\n".join(rows).decode(errors="replace"))


def _unrolled(cues: Iterable[Line]) -> Iterator[Line]:
    """Automatic captions show each row again above the next one."""
    last, until = "", 0.0
    for start, end, text in cues:
        rows = [row.strip() for row in text.splitlines() if row.strip()]
        rolled = (
            rows[:1] == [last] and abs(start - until) < ROLLS_WITHIN and (len(rows) > 1 or end - start < ROLLS_WITHIN)
        )
        yield Line(start, end, " ".join(rows[rolled:]))
        last, until = rows[-1] if rows else last, end
