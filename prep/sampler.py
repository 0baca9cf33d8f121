"""The one sampler: from a video file or a folder of frames to clips."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import with_config

from ..common.errors import UserError
from ..common.formats import digest
from ..common.settings import STRICT
from .decode import sample_file
from .frame_folder import Media, sample_folder
from .picture import Unreadable
from .timeline import Spans, Timeline

MAX_FRAMES = 1000  # a sample numbers its frames in three digits
MAX_FRAME_RATE = 30


@with_config(STRICT)
@dataclass(frozen=True)
class Sampling:
    frames: int = 32  # equal segments a clip
    jitter: int = 3  # frames packed a segment, in a training split
    frame_rate: float | None = None  # of folders of frames
    window: float | None = None  # the longest clip in seconds, where long videos are cut into several
    events: int | None = None  # events a clip, which share its frames equally

    def __post_init__(self) -> None:
        if self.jitter < 1 or self.jitter % 2 == 0:
            raise UserError(f"--jitter is {self.jitter}. Make it odd, so that each segment's centre is packed.")
        if not 1 <= self.frames * self.jitter <= MAX_FRAMES:
            raise UserError(f"--frames x --jitter is {self.frames * self.jitter}. Keep it from 1 to {MAX_FRAMES}.")
        if self.frame_rate is not None and not 0 < self.frame_rate < np.inf:
            raise UserError(f"--frame-rate is {self.frame_rate}. Give the frames a second, above zero.")

        if self.window is not None and not self.frames / MAX_FRAME_RATE <= self.window < np.inf:
            raise UserError(f"A window of {self.window:g} s cannot hold {self.frames} frames. Make it longer.")
        if self.events and (self.window or self.frames % self.events):
            raise UserError(
                f"A clip is {self.events} events. Leave out --window, and make --frames a multiple of that."
            )

    def choices(self, split: str) -> int:
        """How many frames a segment holds in this split."""
        return self.jitter if split == "train" else 1


@dataclass(frozen=True)
class Cut:
    """How one video is cut into clips, and where their frames fall."""

    count: int  # frames a clip
    window: float | None = None
    events: tuple[tuple[float, float], ...] = ()
    slots: int = 1  # events a clip

    @property
    def fingerprint(self) -> str:
        """Of what the annotations decide. The rest is the dataset's sampling."""
        return digest(self.events)

    def clips(self, seconds: float) -> int:
        """How many a video of this length makes."""
        if self.events:
            return math.ceil(len(self.events) / self.slots)
        return max(1, math.ceil(seconds / (self.window or np.inf) - 1e-3))

    def parts(self, timeline: Timeline) -> np.ndarray:
        """Each clip's spans [C,slots,2], which share its frames. A short last clip is padded with its last event."""
        first, end = timeline.times[0], timeline.end
        if self.events and self.events[-1][0] >= end:
            raise Unreadable(f"it ends at {end:.1f} s, before its event at {self.events[-1][0]:g} s")
        if self.events:
            spans = np.minimum([*self.events, *self.events[-1:] * (-len(self.events) % self.slots)], end)
        else:
            edges = np.linspace(first, end, 1 + self.clips(end - first))
            spans = np.stack([edges[:-1], edges[1:]], 1)
        intact = np.diff(timeline.intact_before(spans))[:, 0] > 1e-4
        if self.events and not intact.all():
            raise Unreadable(f"it is damaged all through its event at {spans[~intact][0, 0]:g} s")
        return spans[intact | (not timeline.damaged)].reshape(-1, self.slots, 2)

    def choose(self, timeline: Timeline) -> np.ndarray:
        """[C,count]: the frames on screen at the centres of equal segments."""
        return timeline.showing(timeline.spread(self.parts(timeline), self.count // self.slots)).reshape(-1, self.count)

    @property
    def padding(self) -> int:
        """How many frames at the end of the last clip only fill it up."""
        return -len(self.events) % self.slots * (self.count // self.slots)


@dataclass(frozen=True)
class Clip:
    start: float
    end: float
    duration: float  # of its video
    times: list[float]
    jpegs: list[bytes]
    padding: int  # frames at its end that only fill it up
    damaged: Spans  # of its video; no frame is taken from these


def sample_clips(media: Media, cut: Cut, frame_rate: float | None = None) -> list[Clip]:
    if isinstance(media, Path) and not media.is_dir():
        timeline, jpegs = sample_file(media, cut.choose)
    elif frame_rate:
        timeline, jpegs = sample_folder(media, frame_rate, cut.choose)
    else:
        raise Unreadable("it is a folder of frames, whose rate is not known")
    times, duration = timeline.times.round(3), round(float(timeline.end), 3)
    damaged, spans = np.round(timeline.damaged, 3).tolist(), cut.parts(timeline).round(3)
    return [
        Clip(
            float(parts.min()),
            float(parts.max()),
            duration,
            times[indices].tolist(),
            [jpegs[index] for index in indices],
            cut.padding if number == len(spans) else 0,
            damaged,
        )
        for number, (parts, indices) in enumerate(zip(spans, cut.choose(timeline)), 1)
    ]
