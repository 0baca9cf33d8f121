"""Bring a folder's shards in line with a manifest, doing only what is left."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from ..common.console import progress, say
from ..common.errors import UserError, listing
from ..common.formats import digest
from ..manifests.manifest import Manifest
from .cuts import plan_cuts
from .fingerprints import among, fingerprint, glance_in, is_whole
from .frame_archive import archived_frames
from .frame_folder import Media
from .migration import was_sampled_rightly
from .output import Output
from .picture import Unreadable
from .sampler import Cut, Sampling, sample_clips
from .samples import encode_samples
from .shards import Video, read_times, shard_name, shard_number
from .sources import Found
from .timeline import describe_damage
from .workers import Runner

FRAMES_A_SHARD = 12_288
BYTES_A_FRAME = 19_000  # typical of real footage, with its tar header
CLIPS_A_LONG_VIDEO = 16  # a guess, for the size of shards: a video's length is not known before it is decoded


@dataclass(frozen=True)
class Job:
    video: Video
    media: Media
    content: str  # as much of its fingerprint as is known
    cut: Cut
    frame_rate: float | None


@dataclass(frozen=True)
class Work:
    """The videos to pack. Each is in `media`, or packed already, or looked for in `archive`."""

    cuts: dict[Video, Cut]
    media: Mapping[str, Path]
    archive: list[Path]
    sampling: Sampling

    def job(self, video: Video, media: Media, content: str = "") -> Job:
        media = media.absolute() if isinstance(media, Path) else media  # a cluster's workers start elsewhere
        return Job(video, media, content, self.cuts[video], self.sampling.frame_rate)


def pack_video(job: Job) -> bytes:
    source = f"{fingerprint(job.media, job.content)}-{job.cut.fingerprint}"
    return encode_samples(job.video[1], source, sample_clips(job.media, job.cut, job.frame_rate))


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
    cuts, archive = plan_cuts(manifest, sampling), found.archive if sampling.frame_rate else []
    going = output.keep_what_fits(cuts, sampling, overwrite)
    causes = found.causes | output.identities.failures
    media = {video_id: path for video_id, path in found.media.items() if video_id in output.identities.contents}
    missing = {
        video: causes.get(video[1], "not found")
        for video in cuts
        if not (video[1] in media or video in output.packed or archive)
    }
    _stop_unless(allow_missing, missing, f"of {len(cuts):,} videos are not under {found.root}")
    _refuse_empty_splits(cuts, missing)
    _check_for_copies(output, {video: output.identities.contents.get(video[1]) for video in cuts}, before=True)
    if going:
        say(f"Replacing what {output.folder} held:\n{listing(going)}")
    if not output.packed:
        output.start_afresh(manifest, sampling)

    work = Work({video: cut for video, cut in cuts.items() if video not in missing}, media, archive, sampling)
    failures = pack(output, work, run)
    _stop_unless(allow_missing, failures, f"of {len(cuts):,} videos cannot be read (the others are packed)")
    _refuse_empty_splits(cuts, missing | failures)
    _check_for_copies(output, output.contents(), before=False)
    if damaged := output.damaged():
        lines = listing(f"{media.get(name, name)}: {describe_damage(spans)}" for (_, name), spans in damaged.items())
        say(
            f"{len(damaged):,} videos are damaged in places. No frame is taken from those, and results say so:\n{lines}"
        )
    return missing | failures


def _stop_unless(allowed: bool, causes: dict[Video, str], problem: str) -> None:
    lines = listing(f"{video_id}: {cause}" for (_, video_id), cause in sorted(causes.items()))
    if causes and not allowed:
        raise UserError(
            f"{len(causes):,} {problem}:\n{lines}\n"
            "Mend that and run the same command, or pass --allow-missing to go without them."
        )
    if causes:
        say(f"{len(causes):,} {problem}. Going without them:\n{lines}")


def _refuse_empty_splits(cuts: dict[Video, Cut], missing: dict[Video, str]) -> None:
    if empty := {split for split, _ in cuts} - {split for split, _ in cuts.keys() - missing.keys()}:
        raise UserError(f"No video of the {min(empty)} split could be packed. Add some, or use --split.")


def _check_for_copies(output: Output, contents: Mapping[Video, str | None], before: bool) -> None:
    """One video in train and in another split is refused, unless a published benchmark has it so."""
    trained = {content: video_id for (split, video_id), content in contents.items() if content and split == "train"}
    others = {video: content for video, content in contents.items() if content and video[0] != "train"}
    names = {glance_in(content): video_id for content, video_id in trained.items()} | trained
    copies = [
        f"the {split} video {video_id} is the train video {names.get(content) or names[glance_in(content)]}"
        for ((split, video_id), content), copied in zip(others.items(), among(others.values(), trained))
        if copied
    ]
    if copies and not output.benchmark.splits:
        raise UserError(
            f"Some videos are also in train under another name, which would inflate their scores:\n{listing(copies)}\n"
            "Keep each in one split."
        )
    if copies and not before:
        say(f"{output.benchmark.title} has some videos twice. Results will say so:\n{listing(copies)}")


def plan_shards(
    videos: list[Video], sampling: Sampling, homes: Mapping[Video, str], taken: set[str]
) -> dict[str, list[Video]]:
    """A video stays in its home, and new ones fill the last shard. Sorting by a hash is a shuffle without state."""
    plan: defaultdict[str, list[Video]] = defaultdict(list)
    for split in dict.fromkeys(split for split, _ in videos):
        shuffled = sorted((video for video in videos if video[0] == split), key=digest)
        frames = sampling.frames * sampling.choices(split) * (CLIPS_A_LONG_VIDEO if sampling.window else 1)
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
    _confirm_earlier_samples(output, work, run)
    plan = plan_shards(list(work.cuts), work.sampling, store.homes(), store.foreign)
    home = {video: shard for shard, group in plan.items() for video in group}
    jobs = _jobs_left(output, list(home), work)
    archived = {video for video in home.keys() - output.packed if video[1] not in work.media}
    pending = {job.video for job in jobs} | archived
    _announce(store.folder, [work.cuts[video] for video in pending])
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


@dataclass(frozen=True)
class Check:
    video: Video
    media: Path
    cut: Cut
    times: np.ndarray

    def passes(self) -> bool:
        return was_sampled_rightly(self.media, self.cut, self.times)


def _confirm_earlier_samples(output: Output, work: Work, run: Runner) -> None:
    """What version 0.1.0 packed counts as of today's file only once it is shown to be right."""
    identities, places = output.identities, output.store.places()
    doubtful = [
        video
        for video, content in output.contents().items()
        if video in output.packed and video[1] in work.media and not is_whole(content)
        if content == glance_in(identities.contents[video[1]])
    ]
    checks = (Check(v, work.media[v[1]].absolute(), work.cuts[v], read_times(*places[v])) for v in doubtful)
    with progress("Checking what prvr 0.1.0 packed", len(doubtful)) as advance:
        for check, passed in run(Check.passes, checks) if doubtful else ():
            if passed is True:
                content = identities.contents[check.video[1]]
                identities.confirmed["/".join(check.video)] = content
                identities.learn(check.video[1], content)
            advance(1)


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
