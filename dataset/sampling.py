"""How a dataset's videos were sampled."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import with_config

from ..common.errors import UserError
from ..common.settings import STRICT
from ..video.picture import SIZE, Picture
from ..video.sampler import MAX_FRAME_RATE

MAX_FRAMES = 1000  # a sample numbers its frames in three digits


@with_config(STRICT)
@dataclass(frozen=True)
class Sampling:
    frames: int = 32  # equal segments a clip
    jitter: int = 3  # frames packed a segment, in a training split
    frame_rate: float | None = None  # of folders of frames
    window: float | None = None  # the longest clip in seconds, where long videos are cut into several
    fps: float | None = None  # a fixed rate, in place of equal segments; a video then has as many clips as it takes
    events: int | None = None  # events a clip, which share its frames equally
    size: int = SIZE
    fit: Literal["crop", "squash"] = "crop"

    def __post_init__(self) -> None:
        if self.jitter < 1 or self.jitter % 2 == 0:
            raise UserError(f"--jitter is {self.jitter}. Make it odd, so that each segment's centre is packed.")
        if not 1 <= self.frames * self.jitter <= MAX_FRAMES:
            raise UserError(f"--frames x --jitter is {self.frames * self.jitter}. Keep it from 1 to {MAX_FRAMES}.")
        if self.frame_rate is not None and not 0 < self.frame_rate < np.inf:
            raise UserError(f"--frame-rate is {self.frame_rate}. Give the frames a second, above zero.")

        if self.window is not None and not self.frames / MAX_FRAME_RATE <= self.window < np.inf:
            raise UserError(f"A window of {self.window:g} s cannot hold {self.frames} frames. Make it longer.")
        if self.fps is not None and not 0 < self.fps <= MAX_FRAME_RATE:
            raise UserError(f"--fps is {self.fps:g}. Give a number above 0, up to {MAX_FRAME_RATE}.")
        if self.fps and (self.window or self.events):
            raise UserError("--fps sets the length of a clip, and so do --window and events. Leave it out.")
        if self.events and (self.window or self.frames % self.events):
            raise UserError(
                f"A clip is {self.events} events. Leave out --window, and make --frames a multiple of that."
            )

    @property
    def picture(self) -> Picture:
        return Picture(self.size, self.fit)

    @property
    def clip_seconds(self) -> float | None:
        """The length of a whole clip, where a video may have several."""
        return self.frames / self.fps if self.fps else self.window

    def choices(self, split: str) -> int:
        """How many frames a segment holds in this split."""
        return self.jitter if split == "train" else 1
