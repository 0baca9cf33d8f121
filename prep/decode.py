"""Take chosen frames from a video file, decoding as little as gives a full decode's pixels."""

from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np
from av.error import FFmpegError
from av.video.frame import PictureType

from .picture import MAX_PIXELS, Squarer, Unreadable
from .timeline import Packets, Timeline, open_video, scan

Choose = Callable[[Timeline], np.ndarray]  # indices of frames, in any shape
Jpegs = dict[int, bytes]  # by index in the timeline

SKIPPABLE_CODECS = {"h264", "hevc", "vp8", "vp9", "av1"}
MAX_LOST_SHARE = 0.1


def sample_file(path: Path, choose: Choose) -> tuple[Timeline, Jpegs]:
    try:
        packets = scan(path)
        timeline = packets.timeline(packets.pts[packets.shown])
        if packets.groups_stand_alone and (jpegs := decode_skipping(path, packets, np.unique(choose(timeline)))):
            return timeline, jpegs
        # The packets only predict the frames. Where they were wrong, the first pass shows what to take.
        timeline, jpegs = decode_straight(path, packets, choose(timeline))
        if not np.isin(choose(timeline), list(jpegs)).all():
            timeline, jpegs = decode_straight(path, packets, choose(timeline))
        return timeline, jpegs
    except FFmpegError as error:
        cause = "it is empty" if path.stat().st_size == 0 else f"it is damaged or not a video ({error.strerror})"
        raise Unreadable(cause) from None


def decode_straight(path: Path, packets: Packets, indices: np.ndarray) -> tuple[Timeline, Jpegs]:
    """Decode every frame. Like a player, pass over the odd packet that does not decode."""
    wanted, pts, jpegs, failure = set(indices.flat), [], {}, "no frame comes out"
    container, stream = open_video(path)
    with container:
        squarer = Squarer(stream.sample_aspect_ratio)
        for packet in container.demux(stream):
            try:
                frames = packet.decode()
            except FFmpegError as error:
                failure = error.strerror
                continue
            for frame in frames:
                if len(pts) in wanted:
                    jpegs[len(pts)] = squarer.jpeg(frame)
                pts.append(frame.pts)
    expected = packets.shown[packets.group >= 0].sum()
    if not pts or expected - len(pts) > max(2, MAX_LOST_SHARE * expected):
        cause = "damaged" if pts else f"damaged, or its frames have over {MAX_PIXELS:,} pixels"
        raise Unreadable(f"it is {cause}: {len(pts):,} of {expected:,} frames decode ({failure})")
    return packets.timeline(np.array(pts, dtype=float)), jpegs


def decode_skipping(path: Path, packets: Packets, indices: np.ndarray) -> Jpegs | None:
    """Decode only what the wanted frames depend on. None if the stream does not behave as predicted."""
    positions = np.argsort(packets.pts)[indices]
    wanted = dict(zip(packets.pts[positions].tolist(), indices.tolist()))
    keyframes = set(packets.pts[packets.keyframe].tolist())
    jpegs = {}
    container, stream = open_video(path)
    with container:
        if stream.codec_context.codec.canonical_name not in SKIPPABLE_CODECS:
            return None
        squarer = Squarer(stream.sample_aspect_ratio)
        try:
            for frame in _needed_frames(container.demux(stream), stream, packets, positions):
                if frame.is_corrupt or (frame.pts in keyframes and frame.pict_type != PictureType.I):
                    return None
                if frame.pts in wanted:
                    jpegs[wanted[frame.pts]] = squarer.jpeg(frame)
        except FFmpegError:
            return None
    return jpegs if len(jpegs) == len(wanted) else None


def _needed_frames(
    demuxed: Iterator[av.Packet], stream: av.VideoStream, packets: Packets, positions: np.ndarray
) -> Iterator[av.VideoFrame]:
    """Decode each group of pictures up to its last wanted packet, without frames that nothing refers to."""
    last_wanted = np.full(packets.group[-1] + 1, -1)
    np.maximum.at(last_wanted, packets.group[positions], positions)
    stops, wanted = last_wanted[packets.group].tolist(), set(positions.tolist())
    decoder = stream.codec_context
    # Only in H.264 does "non-reference" mean that no frame at all depends on it.
    unwanted = "NONREF" if decoder.name == "h264" else "DEFAULT"
    for position, packet in zip(range(positions.max() + 1), (packet for packet in demuxed if packet.size)):
        if position <= stops[position]:
            decoder.skip_frame = "DEFAULT" if position in wanted else unwanted
            yield from decoder.decode(packet)
        if position == stops[position]:
            yield from decoder.decode(None)
            decoder.flush_buffers()
