"""When each frame of a video is shown, learnt from its packets without decoding them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.error import FFmpegError
from av.stream import Discard, Disposition

from .picture import DECODER_OPTIONS, Unreadable

# Containers whose packets carry true presentation times. AVI's are guessed, and wrong with B-frames.
TIMED_CONTAINERS = {"mov", "matroska", "mpegts", "flv"}
# The whitelist keeps a playlist with a video's name from reaching the network.
OPEN_OPTIONS = {"protocol_whitelist": "file", **DECODER_OPTIONS}


@dataclass(frozen=True)
class Timeline:
    times: np.ndarray  # seconds on a player's clock, ascending
    end: float

    def showing(self, moments: np.ndarray) -> np.ndarray:
        """The index of the frame that is on screen at each moment."""
        return np.maximum(np.searchsorted(self.times, moments + 1e-6, side="right") - 1, 0)


@dataclass(frozen=True)
class Packets:
    """A stream's packets in file order: their timestamps only, so memory hardly grows with length."""

    pts: np.ndarray  # in ticks; NaN where missing
    keyframe: np.ndarray
    shown: np.ndarray  # false where an edit list hides the frame
    tick: float  # seconds
    origin: float | None  # the tick at which a player's clock reads zero
    last_length: float  # ticks
    frame_rate: float
    timed: bool

    def timeline(self, pts: np.ndarray) -> Timeline:
        """The timeline of frames with these timestamps. Without any, they follow the frame rate."""
        if np.isnan(pts).any():
            return Timeline(np.arange(len(pts)) / self.frame_rate, len(pts) / self.frame_rate)
        origin = pts.min() if self.origin is None else self.origin
        times = np.maximum((np.sort(pts) - origin) * self.tick, 0)
        return Timeline(times, times[-1] + (self.last_length * self.tick or 1 / self.frame_rate))

    @cached_property
    def group(self) -> np.ndarray:
        """The group of pictures (a keyframe and what follows it) that each packet is in."""
        return np.cumsum(self.keyframe) - 1

    @property
    def groups_stand_alone(self) -> bool:
        """Whether a frame can be found by its timestamp, and decoded from the keyframe before it."""
        return bool(
            self.timed
            and self.keyframe[0]
            and self.shown.all()
            and (np.diff(np.sort(self.pts)) > 0).all()
            and (self.pts >= self.pts[self.keyframe][self.group]).all()
        )


def open_video(path: Path) -> tuple[InputContainer, av.VideoStream]:
    container = av.open(str(path.resolve()), metadata_errors="ignore", options=OPEN_OPTIONS)
    moving = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
    best = container.streams.best("video")
    stream = next((each for each in moving if each is best), moving[0] if moving else None)
    if stream is None or stream.codec_context is None:
        container.close()
        raise Unreadable("it has no video stream" if stream is None else "there is no decoder for its codec")
    for other in container.streams:
        if other is not stream:
            other.discard = Discard.all
    stream.codec_context.thread_count = 1  # there is a process a core already
    stream.codec_context.options = dict(DECODER_OPTIONS)
    return container, stream


def stated_duration(path: Path) -> float:
    """From the header alone; 0 where it does not say."""
    try:
        container, _ = open_video(path)
    except FFmpegError:
        return 0.0
    with container:
        return (container.duration or 0) / av.time_base


def scan(path: Path) -> Packets:
    container, stream = open_video(path)
    with container:
        rows = np.fromiter(
            (
                (packet.pts, packet.duration or 0, packet.is_keyframe, packet.is_discard, packet.is_corrupt)
                for packet in container.demux(stream)
                if packet.size
            ),
            dtype=(float, 5),
        )
        pts, lengths, keyframe, hidden, broken = rows.T
        if hidden.all():
            raise Unreadable("it holds no frames")
        tick = float(stream.time_base or 1)
        if broken[-1] or not len(rows) >= stream.frames > 0:
            _refuse_if_cut_short(path, container, stream, np.max(pts + lengths) * tick, bool(broken[-1]))
        return Packets(
            pts,
            keyframe > 0,
            shown=hidden == 0,
            tick=tick,
            origin=None if container.start_time is None else container.start_time / av.time_base / tick,
            last_length=lengths[np.argmax(np.where(hidden, -np.inf, pts))],
            frame_rate=float(stream.guessed_rate or 25),
            timed=container.format.name.split(",")[0] in TIMED_CONTAINERS,
        )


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
        with av.open(
            str(path.resolve()), metadata_errors="ignore", options=OPEN_OPTIONS
        ) as whole:  # the sound may go on longer
            ends = ((p.pts + (p.duration or 0)) * p.time_base for p in whole.demux() if p.pts and p.time_base)
            arrived = float(max(ends, default=0))
    if arrived < promised - slack or (ends_mid_packet and stream.frames):
        raise Unreadable(f"it is cut short: {arrived:.1f} s of {promised:.1f} s are there")
