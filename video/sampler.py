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
from .picture import AS_JPEG, Keeping
from .timeline import Spans, Timeline

MAX_FRAME_RATE = 30


@dataclass(frozen=True)
class ClipPlan:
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
    pictures: list[Any]  # as they were kept: JPEGs, unless the caller chose otherwise
    padding: int  # frames at its end that only fill it up
    damaged: Spans  # of its video; no frame is taken from these


def sample_clips(
    media: Media, plan: ClipPlan, frame_rate: float | None = None, keeping: Keeping = AS_JPEG
) -> list[Clip]:
    if isinstance(media, Path) and not media.is_dir():
        timeline, kept = sample_file(media, plan.choose, keeping)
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
            plan.padding if number == len(spans) else 0,
            damaged,
        )
        for number, (parts, indices) in enumerate(zip(spans, plan.choose(timeline)), 1)
    ]
