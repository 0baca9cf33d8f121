"""Settle how a dataset's videos are sampled, from the options, the annotations and a look at the media."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..common.errors import UserError
from ..common.formats import Json, digest
from ..common.workers import local_runner
from ..dataset.sampling import Sampling
from ..manifests.events import MAX_EVENTS
from ..manifests.manifest import Manifest
from ..manifests.records import Record
from ..video.frame_folder import numbered_frames
from ..video.packets import read_duration
from ..video.sampler import ClipPlan
from .shards import Video

FRAMES_AN_EVENT = 4
USUAL_FRAME_RATE = 3.0
VIDEOS_TO_PROBE = 32


def choose_sampling(manifest: Manifest, usual: Json, packed_rate: float | None, chosen: Json) -> Sampling:
    """What was `chosen` wins over the frame rate of what is packed, and that over what is `usual` for the dataset."""
    options: Json = usual | ({"frame_rate": packed_rate} if packed_rate else {})
    options |= {name: value for name, value in chosen.items() if value is not None}
    if manifest.events is None:
        return Sampling(**options)
    slots = min(MAX_EVENTS, int(manifest.events["event"].max()) + 1)
    return Sampling(**{"frames": slots * FRAMES_AN_EVENT, "jitter": 1, "events": slots, **options})


def plan_clips(manifest: Manifest, sampling: Sampling) -> dict[Video, ClipPlan]:
    events: defaultdict[Video, list[tuple[float, float]]] = defaultdict(list)
    if manifest.events is not None:
        once = manifest.events.drop_duplicates(["split", "video_id", "event"])
        for split, video_id, start, end in zip(once["split"], once["video_id"], once["start"], once["end"]):
            events[split, video_id].append((start, end))
    slots = sampling.frames if sampling.fps else sampling.events or 1
    return {
        video: ClipPlan(
            sampling.frames * sampling.choices(video[0]), sampling.window, tuple(events[video]), slots, sampling.fps
        )
        for video in zip(manifest.videos["split"], manifest.videos["video_id"])
    }


def with_frame_rate(sampling: Sampling, manifest: Manifest, media: dict[str, Path]) -> Sampling:
    """Folders of frames carry no clock. Take the usual rate only where the annotated durations bear it out."""
    durations = dict(zip(manifest.videos["video_id"], manifest.videos["duration"]))
    folders = [(path, durations[video_id]) for video_id, path in media.items() if path.is_dir()]
    if sampling.frame_rate or not folders:
        return sampling
    rates = pd.Series([len(numbered_frames(path)) / duration for path, duration in folders[:VIDEOS_TO_PROBE]])
    if not abs(rates.median() / USUAL_FRAME_RATE - 1) < 0.05:
        raise UserError(f"{folders[0][0]} is a folder of frames. Give their rate with --frame-rate.")
    return replace(sampling, frame_rate=USUAL_FRAME_RATE)


@dataclass(frozen=True)
class Probe:
    video_id: str
    media: Path
    frame_rate: float | None

    def duration(self) -> float:
        if self.media.is_dir():
            return len(numbered_frames(self.media)) / (self.frame_rate or np.nan)
        return read_duration(self.media)


def probe_durations(records: list[Record], media: dict[str, Path], sampling: Sampling) -> dict[str, float]:
    """Of some videos with moments: enough to check the annotations before hours of packing."""
    names = sorted({each.video_id for each in records if each.windows} & media.keys(), key=digest)[:VIDEOS_TO_PROBE]
    probed = local_runner()(Probe.duration, [Probe(name, media[name], sampling.frame_rate) for name in names])
    return {probe.video_id: seconds for probe, seconds in probed if isinstance(seconds, float) and seconds > 0}


def refuse_if_moments_are_missed(manifest: Manifest, sampling: Sampling) -> None:
    """On long recordings, most moments fall between the frames of a single clip."""
    if sampling.clip_seconds or sampling.events:
        return
    moments = manifest.queries[manifest.queries["windows"].map(len) > 0]
    durations = manifest.videos.dropna().set_index("video_id")["duration"].to_dict()
    missed, lengths = [], []
    for video_id, windows in zip(moments["video_id"], moments["windows"]):
        if video_id in durations:
            step = durations[video_id] / sampling.frames
            missed.append(all(np.ceil(start / step - 0.5) >= end / step - 0.5 for start, end in windows))
            lengths += [end - start for start, end in windows]
    if missed and np.mean(missed) > 0.5:
        window = max(1, round(np.median(lengths) / 2 * sampling.frames))
        raise UserError(
            f"{np.mean(missed):.0%} of the moments would hold none of their video's {sampling.frames} frames. "
            f"Cut the videos into clips with --window {window}, or raise --frames."
        )
