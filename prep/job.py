"""`prepare`: the whole way from annotations and videos to a dataset folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import loky
import pandas as pd

from ..common.console import messages, say, show_table
from ..common.errors import UserError, listing
from ..common.files import exclusive
from ..manifests.benchmarks import Benchmark, load_benchmark
from ..manifests.manifest import Manifest, build_manifest
from ..manifests.records import Record
from .frame_folder import numbered_frames
from .media import find_media
from .output import Output
from .pack import pack
from .sampler import Sampling
from .shards import Video
from .sources import download_videos, gather_records, where_to_get_videos

RAW_DATA = Path("data")
USUAL_FRAME_RATE = 3.0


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
    workers: int | None = None,
    manifest_only: bool = False,
    allow_missing: bool = False,
    overwrite: bool = False,
    yes: bool = False,
) -> Path:
    """Write or update the dataset folder OUT/NAME, and return its path. The options are `prvr-prep`'s."""
    benchmark = load_benchmark(dataset) if isinstance(dataset, str) else dataset
    folder = Path(out) / (name or benchmark.name)
    media_root = Path(videos or RAW_DATA / benchmark.name / "videos")
    location = Path(annotations or RAW_DATA / benchmark.name / "annotations")
    chosen = {"frames": frames, "jitter": jitter, "frame_rate": frame_rate}
    sampling = Sampling(**benchmark.sampling | {key: value for key, value in chosen.items() if value is not None})
    if videos and not media_root.is_dir():
        raise UserError(f"{videos} is not a folder. Give --videos the folder that holds the videos.")

    with exclusive(folder):
        output = Output(folder, benchmark)
        if benchmark.name == "demo":
            from .demo import generate_demo

            generate_demo(media_root, location)
        if splits and not overwrite:
            splits = sorted({*splits, *(split for split, _ in output.packed)})  # adding a split keeps the others
        records = gather_records(benchmark, location, list(splits), fetch=annotations is None)
        manifest = build_manifest(records)
        show_table(["Annotations", *manifest.splits], manifest.summary(), to=messages)
        if not output.packed:
            output.start_afresh(manifest, sampling)
        elif manifest_only:
            raise UserError(f"{folder} has shards. Leave out --manifest-only: nothing unchanged is packed again.")
        if manifest_only:
            say(f"Wrote the manifests to {folder}.")
            return folder

        wanted: list[Video] = list(zip(manifest.videos["split"], manifest.videos["video_id"]))
        ids = list(dict.fromkeys(video_id for _, video_id in wanted))
        media = find_media(media_root, ids, benchmark.id_prefix)
        if not videos and download_videos(benchmark, media_root, yes, any_found=bool(media or output.packed)):
            media = find_media(media_root, ids, benchmark.id_prefix)
        known_rate = sampling.frame_rate or (output.before["sampling"]["frame_rate"] if output.before else None)
        sampling = replace(sampling, frame_rate=known_rate or _guess_frame_rate(manifest, media))
        reusable = output.reusable(wanted, sampling, overwrite)
        if not media and not reusable:
            raise UserError(f"The manifests are in {folder}. {where_to_get_videos(benchmark, media_root)}")
        missing = {video: "not found" for video in wanted if video[1] not in media and video not in reusable}
        _stop_unless(allow_missing, missing, f"of {len(wanted):,} videos are not under {media_root}")

        if not reusable:
            output.start_afresh(manifest, sampling)
        present = [video for video in wanted if video not in missing]
        failures = pack(output, present, media, sampling, workers or loky.cpu_count())
        _stop_unless(allow_missing, failures, f"of {len(wanted):,} videos cannot be read (the others are packed)")
        missing |= failures

        clips = output.clips()
        if empty := set(manifest.splits) - set(clips["split"]):
            raise UserError(f"No video of the {min(empty)} split could be packed. Add some, or use --split.")
        changed = output.save(build_manifest(_with_durations(records, clips)), sampling, missing, packed=True)
    coverage = f"{len(wanted) - len(missing):,} of {len(wanted):,} videos"
    say(f"{folder} is ready, with {coverage}." if changed else f"Nothing left to do: {folder} has {coverage}.")
    return folder


def _guess_frame_rate(manifest: Manifest, media: dict[str, Path]) -> float | None:
    """Folders of frames carry no clock. Take the usual rate only where the annotated durations bear it out."""
    durations = dict(zip(manifest.videos["video_id"], manifest.videos["duration"]))
    folders = [(path, durations[video_id]) for video_id, path in media.items() if path.is_dir()]
    if not folders:
        return None
    rates = pd.Series([len(numbered_frames(path)) / duration for path, duration in folders[:100]])
    if not abs(rates.median() / USUAL_FRAME_RATE - 1) < 0.05:
        raise UserError(f"{folders[0][0]} is a folder of frames. Give their rate with --frame-rate.")
    return USUAL_FRAME_RATE


def _stop_unless(allowed: bool, causes: dict[Video, str], problem: str) -> None:
    lines = listing(f"{video_id}: {cause}" for (_, video_id), cause in sorted(causes.items()))
    if causes and not allowed:
        raise UserError(
            f"{len(causes):,} {problem}:\n{lines}\n"
            "Mend that and run the same command, or pass --allow-missing to go without them."
        )
    if causes:
        say(f"{len(causes):,} {problem}. Going without them:\n{lines}")


def _with_durations(records: list[Record], clips: pd.DataFrame) -> list[Record]:
    """Where no annotation gave a video's duration, the media now do."""
    durations = clips.groupby("video_id")["end"].max().to_dict()
    durations |= {record.video_id: record.duration for record in records if record.duration}
    return [replace(record, duration=durations.get(record.video_id)) for record in records]
