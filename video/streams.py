"""Open a media file at its film, and read its packets on one unbroken clock."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Discard, Disposition, Stream

from ..common.errors import Unreadable
from .picture import DECODER_OPTIONS

# The whitelist keeps a playlist with a video's name from reaching the network. A transport stream is read
# on past a hole of any size.
OPEN_OPTIONS = {"protocol_whitelist": "file", "resync_size": str(2**31 - 1), **DECODER_OPTIONS}
PACKETS_TO_PEEK = 100
JUMP_BACK_SECONDS, JUMP_AHEAD_SECONDS = 0.1, 10  # from where FFmpeg, too, takes a clock to have been reset
HOLE = bytes(512)


def open_media(path: Path) -> InputContainer:
    return av.open(str(path.resolve()), options=OPEN_OPTIONS)


def open_video(path: Path) -> tuple[InputContainer, av.VideoStream]:
    """The file, with all but its film left out."""
    container = open_media(path)
    streams = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
    if len(streams) > 1 and (moving := _moving_streams(path, [stream.index for stream in streams])):
        streams = [stream for stream in streams if stream.index in moving]
    best = container.streams.best("video")
    stream = next((each for each in streams if each is best), streams[0] if streams else None)
    if stream is None or stream.codec_context is None:
        container.close()
        raise Unreadable("it has no video stream" if stream is None else "there is no decoder for its codec")
    keep_only(container, stream)
    stream.codec_context.thread_count = 1  # there is a process a core already
    stream.codec_context.options = dict(DECODER_OPTIONS)
    return container, stream


def keep_only(container: InputContainer, stream: Stream) -> None:
    for other in container.streams:
        if other is not stream:
            other.discard = Discard.all


def _moving_streams(path: Path, indices: list[int]) -> set[int]:
    """A cover or a row of chapter pictures may be an ordinary track, and even the default one."""
    with open_media(path) as container:
        packets = (packet for packet in container.demux([container.streams[n] for n in indices]) if packet.size)
        counts = Counter(packet.stream_index for packet in islice(packets, PACKETS_TO_PEEK))
    return {index for index, count in counts.items() if count > max(1, max(counts.values()) / 10)}


def clock_can_jump(container: InputContainer) -> bool:
    """In MPEG's transport and program streams, which people join end to end."""
    return Flags.ts_discont in Flags(container.format.flags)


def read_packets(container: InputContainer, stream: Stream) -> Iterator[Any]:
    """A stream's packets. Where its clock restarts or leaps, their times go on from where they were."""
    packets = (packet for packet in container.demux(stream) if packet.size)
    return (
        _spliced(packets, Path(container.name), float(stream.time_base or 1)) if clock_can_jump(container) else packets
    )


def _spliced(packets: Iterator[Any], path: Path, tick: float) -> Iterator[Any]:
    shift, last, due, shown_until, place = 0, None, 0, 0, 0
    for packet in packets:
        if (stamp := packet.pts if packet.dts is None else packet.dts) is not None:
            if packet.pts is not None and abs(packet.pts - stamp) * tick > JUMP_AHEAD_SECONDS:
                packet.pts = None  # FFmpeg guessed it, from the other side of a jump
            shown = stamp + (packet.duration or 0) if packet.pts is None else packet.pts
            if last is None:
                shown_until = shown
            elif (last - stamp) * tick > JUMP_BACK_SECONDS or (
                (stamp - due) * tick > JUMP_AHEAD_SECONDS and not holds_hole(path, place, packet.pos or place)
            ):
                shift = shown_until - shown
            last = due = stamp
            shown_until = max(shown_until, shown + shift + (packet.duration or 1))
            packet.pts, packet.dts = (None if time is None else time + shift for time in (packet.pts, packet.dts))
        due, place = due + (packet.duration or 0), packet.pos or place
        yield packet


def holds_hole(path: Path, start: int, stop: int) -> bool:
    """Whether these bytes have a run of zeros, as an unfinished download or a bad sector leaves."""
    with path.open("rb") as file:
        file.seek(start)
        return any(HOLE in file.read(min(1 << 20, stop - at)) for at in range(start, stop, 1 << 20))
