"""Keep those samples of version 0.1.0 that are right, so that only the others are decoded again."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.console import progress
from ..common.workers import Runner
from ..video.fingerprints import glance_in, is_whole
from ..video.migration import was_sampled_rightly
from ..video.sampler import ClipPlan
from .output import Output
from .shards import Video, read_times


@dataclass(frozen=True)
class Check:
    video: Video
    media: Path
    plan: ClipPlan
    times: np.ndarray

    def passes(self) -> bool:
        return was_sampled_rightly(self.media, self.plan, self.times)


def confirm_earlier_samples(
    output: Output, plans: Mapping[Video, ClipPlan], media: Mapping[str, Path], run: Runner
) -> None:
    """What version 0.1.0 packed counts as of today's file only once it is shown to be right."""
    identities, places = output.identities, output.store.places()
    doubtful = [
        video
        for video, content in output.contents().items()
        if video in output.packed and video[1] in media and not is_whole(content)
        if content == glance_in(identities.contents[video[1]])
    ]
    checks = (Check(v, media[v[1]].absolute(), plans[v], read_times(*places[v])) for v in doubtful)
    with progress("Checking what prvr 0.1.0 packed", len(doubtful)) as advance:
        for check, passed in run(Check.passes, checks) if doubtful else ():
            if passed is True:
                content = identities.contents[check.video[1]]
                identities.confirmed["/".join(check.video)] = content
                identities.learn(check.video[1], content)
            advance(1)
