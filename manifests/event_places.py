"""Where each event lies among the clips of its video."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def event_places(
    video: np.ndarray, clip_video: Sequence[int] | np.ndarray, slots: int
) -> tuple[np.ndarray, np.ndarray]:
    """The clip and the slot of each event, given their videos. A video's events fill its clips in order."""
    number = pd.Series(video).groupby(video).cumcount().to_numpy()
    return np.searchsorted(clip_video, video) + number // slots, number % slots


def present_events(clip: np.ndarray, slot: np.ndarray, slots: int) -> np.ndarray:
    """[C,slots]: which of each clip's slots hold an event."""
    present = np.zeros((clip.max() + 1, slots), bool)
    present[clip, slot] = True
    return present


def padding_frames(video: np.ndarray, clip_video: np.ndarray, slots: int, frames: int) -> np.ndarray:
    """[C]: how many of each clip's `frames` lie in slots without an event."""
    return (~present_events(*event_places(video, clip_video, slots), slots)).sum(1) * (frames // slots)
