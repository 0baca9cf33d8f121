"""Play a file from a given time, on the clock that sampling uses."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.error import FFmpegError

from ..common.errors import Unreadable
from .picture import Screen, readable
from .streams import clock_can_jump, keep_only, open_media, open_video, read_packets

SEEK_MARGINS = (0, 15, None)  # seconds. Some formats land after the keyframe, and a raw stream cannot seek at all
THUMBNAIL_HEIGHT = 320
EPSILON = 1e-3  # times are stored to the millisecond


def thumbnail(path: Path, time: float) -> bytes:
    """A JPEG of the whole picture that is on screen at a time."""
    with readable():
        container, stream = open_video(path)
        with container:
            screen = Screen(stream.sample_aspect_ratio, THUMBNAIL_HEIGHT)
        return screen.jpeg(next(on_screen(path, iter([time]))))


def on_screen(path: Path, moments: Iterator[float]) -> Iterator[av.VideoFrame]:
    """The frame that shows at each of these ascending times, of which the first is always given."""
    first = next(moments)
    frames = play(path, first)
    if (coming := next(frames, None)) is None:
        raise Unreadable("it has no picture there")
    shown, ends = coming[1], 0.0
    for moment in chain([first], moments):
        while coming and coming[0] <= moment + EPSILON:
            shown, ends = coming[1], coming[0] + float((coming[1].duration or 0) * (coming[1].time_base or 0))
            coming = next(frames, None)
        if coming is None and moment > first and moment > ends + EPSILON:
            return
        yield shown


def play(path: Path, start: float, sound: bool = False) -> Iterator[tuple[float, Any]]:
    """Frames of the film, or of its sound, with their times: from the last keyframe that is not after `start`."""
    for margin in SEEK_MARGINS:
        container, stream = _open_sound(path) if sound else open_video(path)
        with container:
            if stream is None:
                return
            if margin is not None and not _seek(container, stream, start - margin):
                continue
            frames = _decode_from(container, stream, start, from_the_top=margin is None)
            first = next(frames, None)
            if margin is None or (first and first[0] <= start + EPSILON):
                yield from chain([first] if first else [], frames)
                return


def _open_sound(path: Path) -> tuple[InputContainer, Any]:
    container = open_media(path)
    stream: Any = container.streams.best("audio")
    if stream is None or stream.codec_context is None:
        return container, None
    keep_only(container, stream)
    return container, stream


def _seek(container: InputContainer, stream: Any, time: float) -> bool:
    path = Path(container.name)
    if time <= 0 or (clock_can_jump(container) and _clock_jumps(path, path.stat().st_mtime_ns)):
        return False
    with suppress(FFmpegError):
        container.seek(round((_origin(container) + time) / stream.time_base), stream=stream)
        return True
    return False


@lru_cache(maxsize=256)
def _clock_jumps(path: Path, version: int) -> bool:
    """If it does, a time does not say where in the file to look."""
    (one, raw), (other, spliced) = open_video(path), open_video(path)
    with one, other:
        stored = (packet for packet in one.demux(raw) if packet.size)
        return any(a.dts != b.dts for a, b in zip(stored, read_packets(other, spliced)))


def _origin(container: InputContainer) -> float:
    return (container.start_time or 0) / av.time_base


def _decode_from(
    container: InputContainer, stream: Any, start: float, from_the_top: bool
) -> Iterator[tuple[float, Any]]:
    origin, period = _origin(container), 1 / float(getattr(stream, "guessed_rate", None) or 25)
    packets, group, passed, time = read_packets(container, stream), [], 0, -period
    for packet in packets:
        if (stamp := packet.dts if packet.pts is None else packet.pts) is None and not (from_the_top or group):
            return
        time = time + period if stamp is None else float(stamp * stream.time_base) - origin
        if packet.is_keyframe and time <= start + EPSILON:
            group, passed = [], passed + len(group)
        group.append(packet)
        if time > start + EPSILON:
            break
    time = (passed - 1) * period
    for packet in chain(group, packets, [None]):
        with suppress(FFmpegError):  # as a player does, go on past a packet that does not decode
            for frame in stream.codec_context.decode(packet):
                frame.time_base = stream.time_base
                time = time + period if frame.pts is None else frame.time - origin
                yield time, frame
