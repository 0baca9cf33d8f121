"""The one sampler: from a video file or a folder of frames to clips."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import Unreadable
from ..common.formats import digest
from .decode import sample_file
from .frame_folder import Media, sample_folder
from .packets import Packets
from .picture import AS_JPEG, Keeping
from .timeline import Spans, Timeline

MAX_FRAME_RATE = 30


def frames_at_rate(seconds: Any, fps: float) -> Any:
    """A last part of under half a step gets no frame of its own. Times count as they are stored, in milliseconds."""
    return np.maximum(np.floor(np.round(seconds, 3) * fps + 0.5 + 1e-9), 1).astype(int)


@dataclass(frozen=True)
class ClipPlan:
    """How one video is cut into clips, and where their frames fall."""

    count: int  # frames a clip
    window: float | None = None
    events: tuple[tuple[float, float], ...] = ()
    slots: int = 1  # events a clip, or steps of a fixed rate
    fps: float | None = None
    windows: tuple[tuple[float, float], ...] = ()  # if only these are wanted, of those that `window` makes

    @property
    def fingerprint(self) -> str:
        """Of what the annotations decide. The rest is the dataset's sampling."""
        return digest(self.events)

    def clips(self, seconds: float) -> int:
        """How many a video of this length makes."""
        if self.events:
            return math.ceil(len(self.events) / self.slots)
        if self.fps:
            return math.ceil(frames_at_rate(seconds, self.fps) / self.slots)
        return max(1, math.ceil(seconds / (self.window or np.inf) - 1e-3))

    def parts(self, timeline: Timeline) -> np.ndarray:
        """Each clip's spans [C,slots,2], which share its frames. A short last clip is padded with its last event."""
        first, end = timeline.times[0], timeline.end
        if self.events and self.events[-1][0] >= end:
            raise Unreadable(f"it ends at {end:.1f} s, before its event at {self.events[-1][0]:g} s")
        if self.fps:
            return self._steps(timeline, self.fps)
        if self.events:
            spans = np.minimum([*self.events, *self.events[-1:] * (-len(self.events) % self.slots)], end)
        elif self.windows:
            spans = np.array(self.windows)
        else:
            edges = np.linspace(first, end, 1 + self.clips(end - first))
            spans = np.stack([edges[:-1], edges[1:]], 1)
        intact = np.diff(timeline.intact_before(spans))[:, 0] > 1e-4
        if self.events and not intact.all():
            raise Unreadable(f"it is damaged all through its event at {spans[~intact][0, 0]:g} s")
        return spans[intact | (not timeline.damaged)].reshape(-1, self.slots, 2)

    def _steps(self, timeline: Timeline, fps: float) -> np.ndarray:
        """A step in a damaged stretch takes the next intact frame, so that later ones keep their places."""
        steps = int(frames_at_rate(timeline.end, fps))
        edges = np.append(np.arange(steps) / fps, timeline.end)
        step = np.minimum(np.arange(steps + -steps % self.slots), steps - 1).reshape(-1, self.slots)
        return np.stack([edges[step], edges[step + 1]], -1)

    def choose(self, timeline: Timeline) -> np.ndarray:
        """[C,count]: the frames on screen at the centres of equal segments."""
        return timeline.showing(timeline.spread(self.parts(timeline), self.count // self.slots)).reshape(-1, self.count)

    def padding(self, seconds: float) -> int:
        """How many frames at the end of the last clip only fill it up."""
        parts = int(frames_at_rate(seconds, self.fps)) if self.fps else len(self.events)
        return -parts % self.slots * (self.count // self.slots)


@dataclass(frozen=True)
class Clip:
    start: float
    end: float
    duration: float  # of its video
    times: list[float]
    pictures: list[Any]  # as they were kept: JPEGs, unless the caller chose otherwise
    padding: int  # frames at its end that only fill it up
    damaged: Spans  # of its video; no frame is taken from these


def sample_clips(
    media: Media,
    plan: ClipPlan,
    frame_rate: float | None = None,
    keeping: Keeping = AS_JPEG,
    packets: Packets | None = None,
) -> list[Clip]:
    if isinstance(media, Path) and not media.is_dir():
        timeline, kept = sample_file(media, plan.choose, keeping, packets)
    elif frame_rate:
        timeline, kept = sample_folder(media, frame_rate, plan.choose, keeping)
    else:
        raise Unreadable("it is a folder of frames, whose rate is not known")
    times, duration = timeline.times.round(3), round(float(timeline.end), 3)
    damaged, spans = np.round(timeline.damaged, 3).tolist(), plan.parts(timeline).round(3)
    return [
        Clip(
            float(parts.min()),
            float(parts.max()),
            duration,
            times[indices].tolist(),
            [kept[index] for index in indices],
            plan.padding(duration) if number == len(spans) else 0,
            damaged,
        )
        for number, (parts, indices) in enumerate(zip(spans, plan.choose(timeline)), 1)
    ]
