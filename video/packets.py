"""What a video's packets tell without being decoded: its frames' times, and where it may be damaged."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, dropwhile, islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.error import FFmpegError

from ..common.errors import Unreadable
from .streams import HOLE, clock_can_jump, holds_hole, open_media, open_video, read_packets
from .timeline import Timeline, merged

# Containers whose packets carry true presentation times. AVI's are guessed, and wrong with B-frames.
TIMED_CONTAINERS = {"mov", "matroska", "mpegts", "flv"}
PER_PACKET = ("pts", "keyframe", "shown", "suspect", "zeroed", "after_hole", "places")
ZEROS = bytes(64)
ZERO_FREE_CODECS = {"h264", "hevc"}  # they escape every third zero in a row


@dataclass(frozen=True)
class Packets:
    """A stream's packets in file order: a few numbers each, so memory hardly grows with length."""

    pts: np.ndarray  # in ticks; NaN where missing
    keyframe: np.ndarray
    shown: np.ndarray  # false where an edit list hides the frame
    suspect: np.ndarray  # the demuxer distrusts it, or it holds a run of zeros
    zeroed: np.ndarray  # it holds zeros that its codec never writes
    after_hole: np.ndarray  # frames are missing just before it
    places: np.ndarray  # where it lies in the file, in bytes; NaN if that is not known
    tick: float  # seconds
    origin: float | None  # the tick at which a player's clock reads zero
    last_length: float  # ticks
    frame_rate: float
    timed: bool
    codec: str
    skipped: int | None = None  # if these are only a run of the stream's packets: how many come before them

    def part(self, first: int, stop: int) -> Packets:
        """A run that starts at a keyframe. Each has a timestamp, as its place in the stream no longer tells."""
        origin = self.origin if self.origin is not None else np.nan_to_num(np.fmin.reduce(self.pts))
        arrays = {name: each[first:stop].copy() for name, each in vars(self).items() if name in PER_PACKET}
        pts = np.where(np.isnan(arrays["pts"]), (self.seconds[first:stop] / self.tick + origin).round(), arrays["pts"])
        arrays["after_hole"][0] = False
        arrays["shown"] &= (pts >= pts[0]) | (not self.timed)  # the others need frames from before the keyframe
        return replace(self, **arrays | {"pts": pts}, origin=float(origin), skipped=first)

    @cached_property
    def seconds(self) -> np.ndarray:
        return self._seconds(self.pts)

    def timeline(self, pts: np.ndarray | None = None, broken: np.ndarray | None = None) -> Timeline:
        """Of frames with these timestamps, by default the packets' own, when those packets are `broken`."""
        times = np.sort(self._seconds(self.pts[self.shown] if pts is None else pts))
        end = float(times[-1] + (self.last_length * self.tick or 1 / self.frame_rate))
        broken = self.zeroed | self.after_hole | (False if broken is None else broken)
        if not broken.any():
            return Timeline(times, end)
        # What follows a broken packet is smeared until the next keyframe.
        at, spans = self.seconds, []
        end, keyframes = max(end, at.max()), np.append(np.flatnonzero(self.keyframe), len(at))
        for packet in np.flatnonzero(broken & (self.group >= 0)).tolist():
            first = packet - int(self.after_hole[packet])
            stop = keyframes[self.group[first] + 1]
            stop = stop if stop >= packet else keyframes[self.group[packet] + 1]
            spans.append((float(at[first:stop].min()), float(at[stop]) if stop < len(at) else end))
        return Timeline(times, end, merged(spans))

    @cached_property
    def group(self) -> np.ndarray:
        """The group of pictures (a keyframe and what follows it) that each packet is in."""
        return np.cumsum(self.keyframe) - 1

    @cached_property
    def leading(self) -> np.ndarray:
        """Frames that are shown before their group's keyframe. They may need the group before it too."""
        return self.pts < self.pts[self.keyframe][self.group]

    @property
    def can_be_entered(self) -> bool:
        """Whether a frame can be found by its timestamp, and decoded from a keyframe that is shown before it."""
        return bool(
            self.timed
            and self.keyframe[0]
            and self.shown.all()
            and (np.diff(np.sort(self.pts)) > 0).all()
            # Only HEVC promises that the frames after such a keyframe need none from before it.
            and not self.leading[self.group == 0 if self.codec == "hevc" else ...].any()
        )

    @property
    def groups_stand_alone(self) -> bool:
        return self.can_be_entered and not self.leading.any()

    def _seconds(self, pts: np.ndarray) -> np.ndarray:
        """Frames without a timestamp follow those with one at the frame rate."""
        known, by_rate = np.flatnonzero(~np.isnan(pts)), np.arange(len(pts)) / self.frame_rate
        if not len(known):
            return by_rate
        times = (pts - (pts[known].min() if self.origin is None else self.origin)) * self.tick
        guessed = by_rate + np.interp(np.arange(len(pts)), known, (times - by_rate)[known])
        return np.where(np.isnan(times), guessed, times).clip(0)


@contextmanager
def open_packets(path: Path, packets: Packets) -> Iterator[tuple[av.VideoStream, Iterator[av.Packet]]]:
    """The stream, and these packets of it. A run of them is reached by seeking, or else by reading up to it."""
    container, stream = open_video(path)
    with container:
        run = _seek_to(container, stream, packets) if packets.skipped else read_packets(container, stream)
        if run is not None:
            yield stream, run if packets.skipped is None else _stamped(run, packets.pts)
            return
    container, stream = open_video(path)
    with container:
        yield stream, _stamped(islice(read_packets(container, stream), packets.skipped, None), packets.pts)


def _seek_to(container: InputContainer, stream: av.VideoStream, packets: Packets) -> Iterator[av.Packet] | None:
    if not (place := packets.places[0]) >= 0:
        return None
    with suppress(FFmpegError):
        if clock_can_jump(container):
            container.seek(int(place), unsupported_byte_offset=True)
        else:
            container.seek(int(packets.pts[0] - 1 / packets.tick), stream=stream)
        rest = dropwhile(lambda each: (each.pos or 0) < place, (each for each in container.demux(stream) if each.size))
        if (first := next(rest, None)) is not None and first.pos == place and first.is_keyframe:
            return chain([first], rest)
    return None


def _stamped(run: Iterator[av.Packet], stamps: np.ndarray) -> Iterator[av.Packet]:
    for stamp, packet in zip(stamps.tolist(), run):
        packet.pts = int(stamp)
        yield packet


def read_duration(path: Path) -> float:
    """From the header where that can be trusted, else from the packets. It is 0 if the file does not open."""
    try:
        container, _ = open_video(path)
        with container:
            stated = 0 if clock_can_jump(container) else (container.duration or 0) / av.time_base
        return stated or scan(path).timeline().end
    except FFmpegError:
        return 0.0


def scan(path: Path) -> Packets:
    container, stream = open_video(path)
    with container:
        rows = np.fromiter(
            (
                (p.pts, p.duration or 0, p.is_keyframe, p.is_discard, p.is_corrupt, p.pos, p.size, _has_zeros(p))
                for p in read_packets(container, stream)
            ),
            dtype=(float, 8),
        )
        pts, lengths, keyframe, hidden, corrupt, places, sizes, zeros = rows.T
        if hidden.all():
            raise Unreadable("it holds no frames")
        tick, rate, kind = float(stream.time_base or 1), float(stream.guessed_rate or 25), container.format.name
        if (corrupt[-1] or not len(rows) >= stream.frames > 0) and not clock_can_jump(container):
            _refuse_if_cut_short(path, container, stream, np.max(pts + lengths) * tick, bool(corrupt[-1]))
        # An index lists every frame. Without one, the demuxer passes over a hole in silence.
        leaps = np.diff(np.fmax.accumulate(pts)) * tick * rate > 1.5
        gaps = np.flatnonzero(leaps & (np.diff(places) >= sizes[:-1] + len(HOLE)))
        silence_is_zeros = any(
            each.codec_context and "pcm" in each.codec_context.name for each in container.streams.audio
        )
        after_hole = np.zeros(len(rows), bool)
        for before in [] if kind.startswith("mov") or silence_is_zeros else gaps.tolist():
            after_hole[before + 1] = holds_hole(path, int(places[before] + sizes[before]), int(places[before + 1]))
        return Packets(
            pts.copy(),
            keyframe > 0,
            shown=hidden == 0,
            suspect=(corrupt + zeros > 0) | after_hole,
            zeroed=(zeros > 0) & (stream.codec_context.name in ZERO_FREE_CODECS),
            after_hole=after_hole,
            places=places.copy(),
            tick=tick,
            origin=None if container.start_time is None else container.start_time / av.time_base / tick,
            last_length=lengths[np.argmax(np.where(np.isnan(pts) | (hidden > 0), -np.inf, pts))],
            frame_rate=rate,
            timed=kind.split(",")[0] in TIMED_CONTAINERS,
            codec=stream.codec_context.codec.canonical_name,
        )


def _has_zeros(packet: av.Packet) -> bool:
    content = bytes(packet).rstrip(b"\0")  # cameras pad packets at their end
    return not content or ZEROS in content


def _refuse_if_cut_short(
    path: Path, container: InputContainer, stream: av.VideoStream, arrived: float, ends_mid_packet: bool
) -> None:
    """A truncated file decodes without complaint, so compare what arrived with the header."""
    tick = float(stream.time_base or 1)
    if container.format.name == "avi":  # its duration is corrected to the file's size; its count is not
        promised = stream.frames * tick
    elif stream.duration:
        promised = (stream.duration + (stream.start_time or 0)) * tick
    else:
        promised = (container.duration or 0) / av.time_base
    slack = max(0.25, 0.02 * promised)
    if arrived < promised - slack and not stream.duration:
        with open_media(path) as whole:  # the sound may go on longer
            ends = ((p.pts + (p.duration or 0)) * p.time_base for p in whole.demux() if p.pts and p.time_base)
            arrived = float(max(ends, default=0))
    if arrived < promised - slack or (ends_mid_packet and stream.frames):
        raise Unreadable(f"it is cut short: {arrived:.1f} s of {promised:.1f} s are there")
