"""The one sampler: from a video file or a folder of frames to clips."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from .decode import sample_file
from .frame_folder import sample_folder
from .timeline import Timeline

MAX_FRAMES = 1000  # a sample numbers its frames in three digits


@dataclass(frozen=True)
class Sampling:
    frames: int = 32  # equal segments a clip
    jitter: int = 3  # frames packed a segment, in a training split
    frame_rate: float | None = None  # of folders of frames

    def __post_init__(self) -> None:
        if self.jitter < 1 or self.jitter % 2 == 0:
            raise UserError(f"--jitter is {self.jitter}. Make it odd, so that each segment's centre is packed.")
        if not 1 <= self.frames * self.jitter <= MAX_FRAMES:
            raise UserError(f"--frames x --jitter is {self.frames * self.jitter}. Keep it from 1 to {MAX_FRAMES}.")
        if self.frame_rate is not None and not 0 < self.frame_rate < np.inf:
            raise UserError(f"--frame-rate is {self.frame_rate}. Give the frames a second, above zero.")

    def choices(self, split: str) -> int:
        """How many frames a segment holds in this split."""
        return self.jitter if split == "train" else 1


@dataclass(frozen=True)
class Clip:
    start: float
    end: float
    times: list[float]
    jpegs: list[bytes]


def sample_clips(media: Path, count: int, frame_rate: float | None = None) -> list[Clip]:
    """Take the frames on screen at the centres of `count` equal segments."""

    def spans(timeline: Timeline) -> np.ndarray:
        return np.array([[timeline.times[0], timeline.end]])

    def choose(timeline: Timeline) -> np.ndarray:
        starts, ends = spans(timeline).T[..., None]
        return timeline.showing(starts + (ends - starts) * (np.arange(count) + 0.5) / count)

    if media.is_dir():
        assert frame_rate, "the caller settles the rate of frame folders"
        timeline, jpegs = sample_folder(media, frame_rate, choose)
    else:
        timeline, jpegs = sample_file(media, choose)
    return [
        Clip(start, end, timeline.times[indices].round(3).tolist(), [jpegs[index] for index in indices])
        for (start, end), indices in zip(spans(timeline).round(3).tolist(), choose(timeline))
    ]
