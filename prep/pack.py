"""Bring a folder's shards in line with a manifest, doing only what is left."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rich.filesize import decimal

from ..common.console import counted, progress, say
from ..common.errors import Unreadable, UserError, listing
from ..common.formats import digest
from ..common.workers import Runner
from ..dataset.samples import encode_samples
from ..dataset.sampling import Sampling
from ..manifests.manifest import Manifest
from ..video.fingerprints import fingerprint
from ..video.frame_folder import Media
from ..video.picture import SIZE, Keeping
from ..video.sampler import ClipPlan, sample_clips
from ..video.timeline import describe_damage
from .checks import check_for_copies, refuse_empty_splits, stop_unless
from .frame_archive import archived_frames
from .media import Found
from .output import Output
from .planning import plan_clips
from .shards import Video, shard_name, shard_number
from .upgrade import confirm_earlier_samples

FRAMES_A_SHARD = 12_288
BYTES_A_FRAME = 19_000  # typical of real footage, with its tar header
CLIPS_A_LONG_VIDEO = 16  # a guess, for the size of shards: a video's length is not known before it is decoded


@dataclass(frozen=True)
class Job:
    video: Video
    media: Media
    content: str  # as much of its fingerprint as is known
    plan: ClipPlan
    sampling: Sampling


@dataclass(frozen=True)
class Work:
    """The videos to pack. Each is in `media`, or packed already, or looked for in `archive`."""

    plans: dict[Video, ClipPlan]
    media: Mapping[str, Path]
    archive: list[Path]
    sampling: Sampling

    def job(self, video: Video, media: Media, content: str = "") -> Job:
        media = media.absolute() if isinstance(media, Path) else media  # a cluster's workers start elsewhere
        return Job(video, media, content, self.plans[video], self.sampling)


def pack_video(job: Job) -> bytes:
    source = f"{fingerprint(job.media, job.content)}-{job.plan.fingerprint}"
    clips = sample_clips(job.media, job.plan, job.sampling.frame_rate, Keeping(job.sampling.picture))
    return encode_samples(job.video[1], source, clips)


def pack_dataset(
    output: Output,
    manifest: Manifest,
    sampling: Sampling,
    found: Found,
    run: Runner,
    allow_missing: bool,
    overwrite: bool,
) -> dict[Video, str]:
    """Returns why any videos are missing. Whatever can stop it is checked before anything is deleted."""
    plans, archive = plan_clips(manifest, sampling), found.archive if sampling.frame_rate else []
    going = output.keep_what_fits(plans, sampling, overwrite)
    causes = found.causes | output.identities.failures
    media = {video_id: path for video_id, path in found.media.items() if video_id in output.identities.contents}
    missing = {
        video: causes.get(video[1], "not found")
        for video in plans
        if not (video[1] in media or video in output.packed or archive)
    }
    stop_unless(allow_missing, missing, f"of {len(plans):,} videos are not under {found.root}")
    refuse_empty_splits(plans, missing)
    check_for_copies(output, {video: output.identities.contents.get(video[1]) for video in plans}, before=True)
    if going:
        say(f"Replacing what {output.folder} held:\n{listing(going)}")
    if not output.packed:
        output.start_afresh(manifest, sampling)

    work = Work({video: plan for video, plan in plans.items() if video not in missing}, media, archive, sampling)
    failures = pack(output, work, run)
    stop_unless(allow_missing, failures, f"of {len(plans):,} videos cannot be read (the others are packed)")
    refuse_empty_splits(plans, missing | failures)
    check_for_copies(output, output.contents(), before=False)
    if damaged := output.damaged():
        lines = listing(f"{media.get(name, name)}: {describe_damage(spans)}" for (_, name), spans in damaged.items())
        some = counted(len(damaged), "video is", "videos are")
        say(f"{some} damaged in places. No frame is taken from those, and results say so:\n{lines}")
    return missing | failures


def plan_shards(
    videos: list[Video], sampling: Sampling, homes: Mapping[Video, str], taken: set[str]
) -> dict[str, list[Video]]:
    """A video stays in its home, and new ones fill the last shard. Sorting by a hash is a shuffle without state."""
    plan: defaultdict[str, list[Video]] = defaultdict(list)
    for split in dict.fromkeys(split for split, _ in videos):
        shuffled = sorted((video for video in videos if video[0] == split), key=digest)
        frames = sampling.frames * sampling.choices(split) * (CLIPS_A_LONG_VIDEO if sampling.clip_seconds else 1)
        number = max((shard_number(homes[video]) for video in shuffled if video in homes), default=0)
        for video in sorted(shuffled, key=lambda video: video not in homes):
            while video not in homes and (
                (name := shard_name(split, number)) in taken
                or len(plan.get(name, ())) >= max(1, FRAMES_A_SHARD // frames)
            ):
                number += 1
            plan[homes.get(video) or shard_name(split, number)].append(video)
    return {shard: sorted(plan[shard], key=digest) for shard in sorted(plan)}


def pack(output: Output, work: Work, run: Runner) -> dict[Video, str]:
    """Returns why any videos failed."""
    store, failures = output.store, {}
    confirm_earlier_samples(output, work.plans, work.media, run)
    plan = plan_shards(list(work.plans), work.sampling, store.homes(), store.foreign)
    home = {video: shard for shard, group in plan.items() for video in group}
    jobs = _jobs_left(output, list(home), work)
    archived = {video for video in home.keys() - output.packed if video[1] not in work.media}
    pending = {job.video for job in jobs} | archived
    _announce(store.folder, [work.plans[video] for video in pending], work.sampling)
    store.remember_homes(home)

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
                output.identities.learn(job.video[1], store.pieces[job.video][0].content)
            pending.remove(job.video)
            join_if_ready(home[job.video])
            advance(1)
    output.identities.save()
    for video in pending:
        failures[video] = f"not found in {work.archive[0]}"
    pending.clear()
    for shard in plan:
        join_if_ready(shard)
    return failures


def _jobs_left(output: Output, videos: list[Video], work: Work) -> list[Job]:
    packed, now = output.contents(), output.identities.contents
    return [
        work.job(video, work.media[video[1]], now[video[1]])
        for video in videos
        if video[1] in work.media and not (video in output.packed and packed[video] == now[video[1]])
    ]


def _archive_jobs(work: Work, videos: set[Video]) -> Iterator[Job]:
    splits = {split for split, _ in videos}
    for video_id, frames in archived_frames(work.archive, {video_id for _, video_id in videos}):
        yield from (work.job((split, video_id), frames) for split in splits if (split, video_id) in videos)


def _announce(folder: Path, plans: list[ClipPlan], sampling: Sampling) -> None:
    bytes_a_frame = round(BYTES_A_FRAME * (sampling.size / SIZE) ** 2)
    frames = sum(plan.count * max(1, -(-len(plan.events) // plan.slots)) for plan in plans)
    needed, free = frames * bytes_a_frame, shutil.disk_usage(folder).free
    sizes = f"about {decimal(needed)} of disk, and {decimal(free)} are free"
    if needed / 2 > free:  # plain footage may take half the estimate
        raise UserError(f"{folder} needs {sizes}. Make room, or choose another --out.")
    if plans and (seconds := sampling.clip_seconds):
        sizes = f"about {decimal(round(plans[0].count * bytes_a_frame * 3600 / seconds))} of disk an hour"
    if plans:
        say(f"Packing {counted(len(plans), 'video')} will take {sizes}.")
