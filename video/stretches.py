"""Cut a long video into stretches, which are sampled apart and together give the clips of the whole."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from .decode import NothingDecodes
from .packets import Packets
from .picture import Keeping
from .sampler import Clip, ClipPlan, sample_clips
from .timeline import Spans

FRAMES_A_STRETCH = 128


@dataclass(frozen=True)
class Stretch:
    plan: ClipPlan
    packets: Packets

    @property
    def span(self) -> tuple[float, float]:
        return self.plan.windows[0][0], self.plan.windows[-1][1]

    def sample(self, path: Path, keeping: Keeping) -> tuple[list[Clip], Spans]:
        """Its clips, and where it is damaged."""
        try:
            clips = sample_clips(path, self.plan, keeping=keeping, packets=self.packets)
        except NothingDecodes:
            clips = []
        damaged = np.clip(clips[0].damaged if clips else [self.span], *self.span).round(3).tolist()
        return clips, [[start, end] for start, end in damaged if start < end]


def cut_into_stretches(packets: Packets, plan: ClipPlan) -> list[Stretch]:
    """A short video is one stretch, and so is one that has keyframes only at its start."""
    windows, times = plan.parts(packets.timeline())[:, 0], packets.seconds
    keyframes = np.union1d([0], np.flatnonzero(packets.keyframe))
    size = max(1, FRAMES_A_STRETCH // plan.count)
    firsts = np.arange(0, max(1, len(windows) - size // 2), size)
    group = np.searchsorted(np.maximum.accumulate(times[keyframes]), windows[firsts, 0], side="right") - 1
    # Where a group of pictures leans on the one before, that is decoded too.
    entries, distinct = np.unique((group - (not packets.groups_stand_alone)).clip(0), return_index=True)
    earliest_to_come = np.minimum.accumulate(times[::-1])[::-1]
    stretches = []
    for entry, (first, stop) in zip(keyframes[entries].tolist(), pairwise([*firsts[distinct], len(windows)])):
        # One packet more, which tells whether frames are missing before it.
        last = int(np.searchsorted(earliest_to_come, windows[stop - 1, 1], side="right"))
        own = replace(plan, windows=tuple(map(tuple, windows[first:stop].tolist())))
        stretches.append(Stretch(own, packets.part(entry, last + 1)))
    return stretches
