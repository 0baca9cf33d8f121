"""`prepare`: the whole way from annotations and videos to a dataset folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..common.console import messages, say, show_table
from ..common.errors import UserError, listing
from ..common.files import exclusive
from ..manifests.benchmarks import Benchmark, load_benchmark
from ..manifests.manifest import build_manifest
from ..manifests.records import Record
from . import ksrl
from .cluster import cluster_runner
from .cuts import choose_sampling, plan_cuts, refuse_if_moments_are_missed, with_frame_rate
from .frame_archive import find_archive
from .media import find_media
from .output import Output
from .pack import Work, pack
from .shards import Video
from .sources import download_videos, gather_records, where_to_get_videos
from .workers import local_runner
from .youtube import fetch_clips

RAW_DATA = Path("data")


def prepare(
    dataset: str | Benchmark,
    out: str | Path = "shards",
    *,
    name: str | None = None,
    videos: str | Path | None = None,
    annotations: str | Path | None = None,
    splits: Sequence[str] = (),
    frames: int | None = None,
    jitter: int | None = None,
    frame_rate: float | None = None,
    window: float | None = None,
    workers: int | None = None,
    ray: str | None = None,
    manifest_only: bool = False,
    allow_missing: bool = False,
    overwrite: bool = False,
    yes: bool = False,
    **labelling: Any,
) -> Path:
    """Write or update the dataset folder OUT/NAME, and return its path. The options are `prvr-prep`'s."""
    benchmark = load_benchmark(dataset) if isinstance(dataset, str) else dataset
    folder = Path(out) / (name or benchmark.name)
    root = Path(videos or RAW_DATA / benchmark.name / "videos")
    location = Path(annotations or RAW_DATA / benchmark.name / "annotations")
    labels = ksrl.Labelling(**labelling) if benchmark.name == "ksrl" else None
    if labelling and not labels:
        raise UserError(f"--{min(labelling).replace('_', '-')} is an option of prvr-prep ksrl.")
    if videos and not root.is_dir():
        raise UserError(f"{videos} is not a folder. Give --videos the folder that holds the videos.")

    with exclusive(folder):
        output = Output(folder, benchmark)
        if benchmark.name.startswith("demo"):
            from .demo import generate_demo

            generate_demo(benchmark.name, root, location)
        if splits and not overwrite:
            splits = sorted({*splits, *(split for split, _ in output.packed)})  # adding a split keeps the others
        if labels and labels.from_folders:
            records = ksrl.records_from_folders(root)
        else:
            records = gather_records(benchmark, location, list(splits), fetch=annotations is None)
        if labels:
            at_hand = find_media(root, (record.video_id for record in records)) if videos else {}
            records = ksrl.choose_clips([each for each in records if each.video_id in at_hand] or records, labels)
        manifest = build_manifest(records)
        show_table(["Annotations", *manifest.splits], manifest.summary(), to=messages)
        chosen = {
            "frames": frames,
            "jitter": jitter,
            "frame_rate": output.frame_rate if frame_rate is None else frame_rate,
            "window": window,
        }
        sampling = choose_sampling(manifest, benchmark.sampling | {k: v for k, v in chosen.items() if v is not None})
        if not output.packed:
            output.start_afresh(manifest, sampling)
        elif manifest_only:
            raise UserError(f"{folder} has shards. Leave out --manifest-only: nothing unchanged is packed again.")
        if manifest_only:
            say(f"Wrote the manifests to {folder}.")
            return folder

        cuts = plan_cuts(manifest, sampling)
        media, causes = _get_media(benchmark, root, list(cuts), output, download=not videos, yes=yes)
        sampling = with_frame_rate(sampling, manifest, media)
        output.keep_what_fits(cuts, sampling, overwrite)
        archive = find_archive(root) if sampling.frame_rate else []
        if not (media or archive or causes or output.packed):
            raise UserError(f"The manifests are in {folder}. {where_to_get_videos(benchmark, root)}")
        missing = {
            video: causes.get(video[1], "not found")
            for video in cuts
            if not (video[1] in media or video in output.packed or archive)
        }
        _stop_unless(allow_missing, missing, f"of {len(cuts):,} videos are not under {root}")
        if not output.packed:
            if not benchmark.splits:
                refuse_if_moments_are_missed(manifest, media, sampling)
            output.start_afresh(manifest, sampling)

        work = Work({video: cut for video, cut in cuts.items() if video not in missing}, media, archive, sampling)
        failures = pack(output, work, cluster_runner(ray) if ray else local_runner(workers))
        _stop_unless(allow_missing, failures, f"of {len(cuts):,} videos cannot be read (the others are packed)")
        missing |= failures
        if empty := set(manifest.splits) - {split for split, _ in cuts.keys() - missing.keys()}:
            raise UserError(f"No video of the {min(empty)} split could be packed. Add some, or use --split.")
        if labels:
            records = ksrl.label(records, output, labels, overwrite)
        changed = output.save(build_manifest(_with_durations(records, output)), sampling, missing, packed=True)
    coverage = f"{len(cuts) - len(missing):,} of {len(cuts):,} videos"
    say(f"{folder} is ready, with {coverage}." if changed else f"Nothing left to do: {folder} has {coverage}.")
    return folder


def _get_media(
    benchmark: Benchmark, root: Path, wanted: list[Video], output: Output, download: bool, yes: bool
) -> tuple[dict[str, Path], dict[str, str]]:
    """Each id's media, downloaded if they are public, and what is known of why some are missing."""
    ids = list(dict.fromkeys(video_id for _, video_id in wanted))
    media, causes = find_media(root, ids, benchmark.id_prefix), {}
    lacking = [video[1] for video in wanted if video[1] not in media and video not in output.packed]
    if not (download and lacking):
        return media, causes
    if benchmark.videos.youtube:
        causes = fetch_clips(benchmark.videos, lacking, root, yes)
    elif not download_videos(benchmark, root, yes, any_found=bool(media or output.packed)):
        return media, causes
    return find_media(root, ids, benchmark.id_prefix), causes


def _stop_unless(allowed: bool, causes: dict[Video, str], problem: str) -> None:
    lines = listing(f"{video_id}: {cause}" for (_, video_id), cause in sorted(causes.items()))
    if causes and not allowed:
        raise UserError(
            f"{len(causes):,} {problem}:\n{lines}\n"
            "Mend that and run the same command, or pass --allow-missing to go without them."
        )
    if causes:
        say(f"{len(causes):,} {problem}. Going without them:\n{lines}")


def _with_durations(records: list[Record], output: Output) -> list[Record]:
    """Where no annotation gave a video's duration, the media now do."""
    durations = output.durations() | {record.video_id: record.duration for record in records if record.duration}
    return [replace(record, duration=durations.get(record.video_id)) for record in records]
