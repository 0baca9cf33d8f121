"""Bring a folder's shards in line with a list of videos, doing only what is left."""

import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rich.filesize import decimal

from ..common.console import progress, say
from ..common.errors import UserError
from ..common.formats import digest
from .frame_archive import archived_frames
from .frame_folder import Media
from .media import fingerprint
from .output import Output
from .picture import Unreadable
from .sampler import Cut, Sampling, sample_clips
from .samples import encode_samples
from .shards import ShardStore, Video, shard_name
from .workers import Runner

FRAMES_A_SHARD = 12_288
BYTES_A_FRAME = 19_000  # typical of real footage, with its tar header
CLIPS_A_LONG_VIDEO = 16  # a guess, for the size of shards: a video's length is not known before it is decoded


@dataclass(frozen=True)
class Job:
    video: Video
    media: Media
    source: str
    cut: Cut
    frame_rate: float | None


@dataclass(frozen=True)
class Work:
    """The videos to pack. Each is in `media`, or packed already, or looked for in `archive`."""

    cuts: dict[Video, Cut]
    media: Mapping[str, Path]
    archive: list[Path]
    sampling: Sampling

    def job(self, video: Video, media: Media) -> Job:
        source = f"{fingerprint(media)}-{self.cuts[video].fingerprint}"
        media = media.absolute() if isinstance(media, Path) else media  # a cluster's workers start elsewhere
        return Job(video, media, source, self.cuts[video], self.sampling.frame_rate)


def pack_video(job: Job) -> bytes:
    return encode_samples(job.video[1], job.source, sample_clips(job.media, job.cut, job.frame_rate))


def plan_shards(videos: list[Video], sampling: Sampling) -> dict[str, list[Video]]:
    """Sorting by a hash is a shuffle that needs no state, and that every run repeats."""
    plan = {}
    for split in dict.fromkeys(split for split, _ in videos):
        shuffled = sorted((video for video in videos if video[0] == split), key=digest)
        frames = sampling.frames * sampling.choices(split) * (CLIPS_A_LONG_VIDEO if sampling.window else 1)
        size = max(1, FRAMES_A_SHARD // frames)
        for number, start in enumerate(range(0, len(shuffled), size)):
            plan[shard_name(split, number)] = shuffled[start : start + size]
    return plan


def pack(output: Output, work: Work, run: Runner) -> dict[Video, str]:
    """Returns why any videos failed."""
    store, plan = output.store, plan_shards(list(work.cuts), work.sampling)
    home = {video: shard for shard, group in plan.items() for video in group}
    jobs, failures = _jobs_left(store, list(home), work)
    archived = {video for video in home.keys() - output.packed if video[1] not in work.media}
    pending = {job.video for job in jobs} | archived
    _announce(store.folder, [work.cuts[video] for video in pending])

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

    with progress("Packing", len(home), len(home) - len(pending)) as advance:
        for job, outcome in run(pack_video, chain(jobs, _archive_jobs(work, archived))) if pending else ():
            if isinstance(outcome, Unreadable):
                failures[job.video] = f"{job.media}: {outcome}"
            else:
                store.add(job.video, outcome)
            pending.remove(job.video)
            join_if_ready(home[job.video])
            advance(1)
    for video in pending:
        failures[video] = f"not found in {work.archive[0]}"
    pending.clear()
    for shard in plan:
        join_if_ready(shard)
    return failures


def _jobs_left(store: ShardStore, videos: list[Video], work: Work) -> tuple[list[Job], dict[Video, str]]:
    def look(video: Video) -> Job | OSError:
        try:
            return work.job(video, work.media[video[1]])
        except OSError as error:
            return error

    packed, jobs, failures = store.sources(), [], {}
    videos = [video for video in videos if video[1] in work.media]
    with ThreadPoolExecutor(16) as threads:  # on a network disk this is all waiting
        for video, job in zip(videos, threads.map(look, videos)):
            if isinstance(job, Job) and job.source != packed.get(video):
                jobs.append(job)
            elif isinstance(job, OSError) and video not in packed:
                failures[video] = f"{work.media[video[1]]}: it cannot be read ({job.strerror})"
    return jobs, failures


def _archive_jobs(work: Work, videos: set[Video]) -> Iterator[Job]:
    splits = {split for split, _ in videos}
    for video_id, frames in archived_frames(work.archive, {video_id for _, video_id in videos}):
        yield from (work.job((split, video_id), frames) for split in splits if (split, video_id) in videos)


def _announce(folder: Path, cuts: list[Cut]) -> None:
    frames = sum(cut.count * max(1, -(-len(cut.events) // cut.slots)) for cut in cuts)
    needed, free = frames * BYTES_A_FRAME, shutil.disk_usage(folder).free
    sizes = f"about {decimal(needed)} of disk, and {decimal(free)} are free"
    if needed / 2 > free:  # plain footage may take half the estimate
        raise UserError(f"{folder} needs {sizes}. Make room, or choose another --out.")
    if cuts and cuts[0].window:
        sizes = f"about {decimal(round(cuts[0].count * BYTES_A_FRAME * 3600 / cuts[0].window))} of disk an hour"
    if cuts:
        say(f"Packing {len(cuts):,} videos. They need {sizes}.")
