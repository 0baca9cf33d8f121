"""Bring a folder's shards in line with a list of videos, doing only what is left."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from ..common.console import progress, say
from ..common.errors import UserError
from ..common.formats import digest
from .media import fingerprint
from .output import Output
from .picture import Unreadable
from .sampler import Sampling, sample_clips
from .samples import encode_sample
from .shards import ShardStore, Video, shard_name
from .workers import run_jobs

FRAMES_A_SHARD = 12_288
BYTES_A_FRAME = 19_000  # typical of real footage, with its tar header


@dataclass(frozen=True)
class Job:
    video: Video
    media: Path
    source: str
    count: int
    frame_rate: float | None


def pack_video(job: Job) -> bytes:
    clips = sample_clips(job.media, job.count, job.frame_rate)
    return b"".join(encode_sample(job.video[1], job.source, clip) for clip in clips)


def plan_shards(videos: list[Video], sampling: Sampling) -> dict[str, list[Video]]:
    """Sorting by a hash is a shuffle that needs no state, and that every run repeats."""
    plan = {}
    for split in dict.fromkeys(split for split, _ in videos):
        shuffled = sorted((video for video in videos if video[0] == split), key=digest)
        size = FRAMES_A_SHARD // (sampling.frames * sampling.choices(split))
        for number, start in enumerate(range(0, len(shuffled), size)):
            plan[shard_name(split, number)] = shuffled[start : start + size]
    return plan


def pack(
    output: Output, videos: list[Video], media: dict[str, Path], sampling: Sampling, workers: int
) -> dict[Video, str]:
    """Pack `videos`, each of which has media or is packed already. Return why any of them failed."""
    store = output.store
    plan = plan_shards(videos, sampling)
    jobs, failures = _jobs_left(store, [video for group in plan.values() for video in group], media, sampling)
    _announce(store.folder, jobs, workers)
    pending = {job.video for job in jobs}
    home = {video: shard for shard, group in plan.items() for video in group}

    for shard in list(store.shards):
        held = store.videos_in(shard)
        if not (held and store.is_whole(shard) and all(home.get(v) == shard and v not in pending for v in held)):
            output.mark_unfinished()
            store.split(shard)
    for video in [video for video in store.pieces if video not in home or video in pending]:
        store.discard(video)

    def join_if_ready(shard: str) -> None:
        if pending.isdisjoint(plan[shard]) and not store.pieces.keys().isdisjoint(plan[shard]):
            output.mark_unfinished()
            if shard in store.shards:
                store.split(shard)
            store.join(shard, [video for video in plan[shard] if video in store.pieces])

    for shard in plan:
        join_if_ready(shard)
    with progress("Packing", len(videos), len(videos) - len(jobs)) as advance:
        for job, outcome in run_jobs(pack_video, jobs, min(workers, len(jobs))):
            if isinstance(outcome, Unreadable):
                failures[job.video] = f"{job.media}: {outcome}"
            else:
                store.add(job.video, outcome)
            pending.remove(job.video)
            join_if_ready(home[job.video])
            advance(1)
    return failures


def _jobs_left(
    store: ShardStore, videos: list[Video], media: dict[str, Path], sampling: Sampling
) -> tuple[list[Job], dict[Video, str]]:
    packed, jobs, failures = store.sources(), [], {}
    with ThreadPoolExecutor(16) as threads:  # on a network disk this is all waiting
        sources = {video: threads.submit(fingerprint, media[video[1]]) for video in videos if video[1] in media}
        for video, source in sources.items():
            try:
                if source.result() != packed.get(video):
                    count = sampling.frames * sampling.choices(video[0])
                    jobs.append(Job(video, media[video[1]], source.result(), count, sampling.frame_rate))
            except OSError as error:
                if video not in packed:
                    failures[video] = f"{media[video[1]]}: it cannot be read ({error.strerror})"
    return jobs, failures


def _announce(folder: Path, jobs: list[Job], workers: int) -> None:
    needed, free = sum(job.count for job in jobs) * BYTES_A_FRAME, shutil.disk_usage(folder).free
    sizes = f"about {decimal(needed)} of disk, and {decimal(free)} are free"
    if needed / 2 > free:  # plain footage may take half the estimate
        raise UserError(f"{folder} needs {sizes}. Make room, or choose another --out.")
    if jobs:
        say(f"Packing {len(jobs):,} videos with {min(workers, len(jobs))} workers. They need {sizes}.")
