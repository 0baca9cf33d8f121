"""Take chosen frames from a video file, decoding as little as gives a full decode's pixels."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.error import FFmpegError
from av.video.frame import PictureType

from ..common.errors import Unreadable
from .packets import Packets, open_packets, scan
from .picture import AS_JPEG, MAX_PIXELS, Keeping, readable
from .timeline import Timeline

Choose = Callable[[Timeline], np.ndarray]  # indices of frames, in any shape
Kept = dict[int, Any]  # what is kept of frames, by their index in the timeline

SKIPPABLE_CODECS = {"h264", "hevc", "vp8", "vp9", "av1"}
LOST_IN_A_ROW = 3  # packets that give no frame. One alone may be a hidden reference, or half of an interlaced frame


class NothingDecodes(Unreadable):
    pass


def scan_file(path: Path) -> Packets:
    if path.stat().st_size == 0:
        raise Unreadable("it is empty")
    with readable():
        packets = scan(path)
    _unless_mostly_damaged(packets.timeline())
    return packets


def sample_file(
    path: Path, choose: Choose, keeping: Keeping = AS_JPEG, packets: Packets | None = None
) -> tuple[Timeline, Kept]:
    """From the whole file, or from those of its `packets` that are given."""
    packets = packets or scan_file(path)
    with readable():
        timeline = packets.timeline()
        skippable = packets.codec in SKIPPABLE_CODECS and packets.can_be_entered and not packets.suspect.any()
        wanted = np.unique(choose(timeline))
        if skippable and wanted.size and (kept := decode_skipping(path, packets, wanted, keeping)):
            return timeline, kept
        # The packets only predict the frames. Where they were wrong, the first pass shows what to take.
        timeline, kept = decode_straight(path, packets, wanted, keeping)
        if not np.isin(choose(timeline), list(kept)).all():
            timeline, kept = decode_straight(path, packets, choose(timeline), keeping)
        return timeline, kept


def decode_straight(
    path: Path, packets: Packets, indices: np.ndarray, keeping: Keeping = AS_JPEG
) -> tuple[Timeline, Kept]:
    """Decode every frame, and note where that goes wrong."""
    wanted, pts, flawed, kept, failure = set(indices.flat), [], [], {}, "no frame comes out"
    broken = np.zeros(len(packets.pts), bool)
    with open_packets(path, packets) as (stream, demuxed):
        keep = keeping.of_stream(stream.sample_aspect_ratio)
        for position, packet in enumerate(chain(demuxed, [None])):
            try:
                frames = stream.codec_context.decode(packet)
            except FFmpegError as error:
                failure, broken[position : position + 1] = error.strerror, True
                continue
            for frame in frames:
                if len(pts) in wanted:
                    kept[len(pts)] = keep(frame)
                if frame.is_corrupt:
                    flawed.append(len(pts))
                pts.append(frame.pts)
    if not pts:
        raise NothingDecodes(f"it is damaged, or its frames have over {MAX_PIXELS:,} pixels ({failure})")
    stamps = np.array(pts, dtype=float)
    if packets.timed:
        lost = packets.shown & (packets.pts > stamps[0]) & ~np.isin(packets.pts, stamps)
        broken |= np.convolve(lost, np.ones(LOST_IN_A_ROW))[LOST_IN_A_ROW - 1 :] == LOST_IN_A_ROW
        broken |= np.isin(packets.pts, stamps[flawed])
    else:
        broken[np.array(flawed, int).clip(max=len(broken) - 1)] = True
    timeline = packets.timeline(stamps, broken)
    return _unless_mostly_damaged(timeline) if packets.skipped is None else timeline, kept


def _unless_mostly_damaged(timeline: Timeline) -> Timeline:
    lost, length = sum(end - start for start, end in timeline.damaged), timeline.end - timeline.times[0]
    if lost > length / 2:
        raise Unreadable(f"most of it is damaged or missing: {lost:.1f} s of {length:.1f} s")
    return timeline


def decode_skipping(path: Path, packets: Packets, indices: np.ndarray, keeping: Keeping = AS_JPEG) -> Kept | None:
    """Decode only what the wanted frames depend on. None if the stream does not behave as predicted."""
    positions = np.argsort(packets.pts)[indices]
    wanted = dict(zip(packets.pts[positions].tolist(), indices.tolist()))
    keyframes = set(packets.pts[packets.keyframe].tolist())
    kept = {}
    with open_packets(path, packets) as (stream, demuxed):
        keep = keeping.of_stream(stream.sample_aspect_ratio)
        try:
            for frame in _needed_frames(demuxed, stream, packets, positions):
                if frame.is_corrupt or (frame.pts in keyframes and frame.pict_type != PictureType.I):
                    return None
                if frame.pts in wanted:
                    kept[wanted[frame.pts]] = keep(frame)
        except FFmpegError:
            return None
    return kept if len(kept) == len(wanted) else None


def _needed_frames(
    demuxed: Iterator[av.Packet], stream: av.VideoStream, packets: Packets, positions: np.ndarray
) -> Iterator[av.VideoFrame]:
    """Decode from a keyframe up to each wanted packet, without frames that nothing refers to."""
    entries = np.flatnonzero(packets.keyframe)[(packets.group - packets.leading)[positions]]
    size, decoder, wanted = positions.max() + 2, stream.codec_context, set(positions.tolist())
    needed = (np.cumsum(np.bincount(entries, minlength=size) - np.bincount(positions + 1, minlength=size)) > 0).tolist()
    unwanted = "NONREF" if _marks_what_nothing_needs(decoder) else "DEFAULT"
    for position, packet in zip(range(size - 1), demuxed):
        if needed[position]:
            decoder.skip_frame = "DEFAULT" if position in wanted else unwanted
            yield from decoder.decode(packet)
            if not needed[position + 1]:
                yield from decoder.decode(None)
                decoder.flush_buffers()


def _marks_what_nothing_needs(decoder: av.VideoCodecContext) -> bool:
    """In HEVC a higher temporal layer may need a "non-reference" frame. Its header in MP4 and MKV counts the layers."""
    header = decoder.extradata or b""
    one_layer = len(header) > 21 and header[0] == 1 and header[21] >> 3 & 7 == 1
    return decoder.name == "h264" or (decoder.name == "hevc" and one_layer)
