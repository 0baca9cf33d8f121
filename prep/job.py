"""`prepare`: from annotations to records, from those to media, and from both to a dataset folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common.backbones import wanted_picture
from ..common.cluster import cluster_runner
from ..common.console import say
from ..common.errors import UserError
from ..common.files import exclusive
from ..common.workers import local_runner
from ..manifests.benchmarks import Benchmark, load_benchmark
from ..manifests.holdout import hold_out
from ..manifests.manifest import Manifest, build_manifest
from ..manifests.records import Record
from ..manifests.splits import metadata_files
from ..manifests.units import in_seconds
from .label import ksrl
from .media import get_media
from .output import Output
from .pack import pack_dataset
from .planning import choose_sampling, probe_durations, refuse_if_moments_are_missed, with_frame_rate
from .records import gather_records, of_splits
from .subtitles import read_subtitles

RAW_DATA = Path("data")


def prepare(
    dataset: str | Benchmark,
    out: str | Path = "shards",
    *,
    name: str | None = None,
    videos: str | Path | None = None,
    annotations: str | Path | None = None,
    subtitles: str | Path | None = None,
    splits: str | Sequence[str] = (),
    frames: int | None = None,
    jitter: int | None = None,
    frame_rate: float | None = None,
    window: float | None = None,
    fps: float | None = None,
    backbone: str | None = None,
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
    folder, splits = Path(out) / (name or benchmark.name), [splits] if isinstance(splits, str) else splits
    root, location = _raw_files(benchmark, videos, annotations)
    labels = ksrl.labelling_for(benchmark, labelling)

    with exclusive(folder):
        output = Output(folder, benchmark)
        if benchmark.generated:
            from .demo import generate_demo

            generate_demo(benchmark.generated, root, location)

        def read() -> list[Record]:
            return gather_records(benchmark, location, splits, output.splits, fetch=annotations is None)

        def select(records: list[Record]) -> list[Record]:
            records = hold_out(records, output.earlier_splits(), output.identities.contents)
            return of_splits(records, benchmark, location, splits, output.splits)

        records = ksrl.choose_clips(read, root, labels, only_at_hand=bool(videos)) if labels else read()
        chosen: dict[str, Any] = {"frames": frames, "jitter": jitter, "frame_rate": frame_rate, "window": window}
        chosen["fps"] = fps
        chosen |= dict(zip(("size", "fit"), wanted_picture(backbone))) if backbone else {}
        manifest = build_manifest(select(in_seconds(records, {}) if manifest_only else records))
        sampling = choose_sampling(manifest, benchmark.sampling, output.frame_rate, chosen)
        if subtitles:
            output.lines = read_subtitles(Path(subtitles), manifest, benchmark.id_prefix)
        if not output.packed:
            output.start_afresh(manifest, sampling)
        elif manifest_only:
            raise UserError(f"{folder} has shards. Leave out --manifest-only: nothing unchanged is packed again.")
        if manifest_only:
            manifest.show_summary()
            say(f"Wrote the manifests to {folder}.")
            return folder

        found = get_media(benchmark, root, manifest, output, download=not videos, yes=yes)
        output.identities.identify(found.media, output.contents().values())
        sampling = with_frame_rate(sampling, manifest, found.media)
        records = select(records)
        if not benchmark.splits:  # a published benchmark's times and lengths are known to be right
            probed = probe_durations(records, found.media, sampling)
            manifest = build_manifest(records := in_seconds(records, probed), probed)
            if not output.packed:
                refuse_if_moments_are_missed(manifest, sampling)
        elif manifest.drawn:
            manifest = build_manifest(records)

        runner = cluster_runner(ray) if ray else local_runner(workers)
        missing = pack_dataset(output, manifest, sampling, found, runner, allow_missing, overwrite)
        if labels:
            records = ksrl.label(records, output, labels, overwrite)
        manifest = _with_durations(records, benchmark, output.durations())
        manifest.show_summary()
        changed = output.save(manifest, sampling, missing, packed=True)
    coverage = f"{len(manifest.videos) - len(missing):,} of {len(manifest.videos):,} videos"
    say(f"{folder} is ready, with {coverage}." if changed else f"Nothing left to do: {folder} has {coverage}.")
    return folder


def _raw_files(benchmark: Benchmark, videos: str | Path | None, annotations: str | Path | None) -> tuple[Path, Path]:
    """Where the videos and the annotations are. In Hugging Face's layout, one folder holds both."""
    root = Path(videos or RAW_DATA / benchmark.name / "videos")
    location = Path(annotations or RAW_DATA / benchmark.name / "annotations")
    if videos and not root.is_dir():
        raise UserError(f"{videos} is not a folder. Give --videos the folder that holds the videos.")
    if not benchmark.splits and not annotations and not location.exists() and metadata_files(root):
        return root, root
    if not benchmark.splits and not videos and location.is_dir() and metadata_files(location):
        return location, location
    return root, location


def _with_durations(records: list[Record], benchmark: Benchmark, durations: dict[str, float]) -> Manifest:
    if not benchmark.splits:
        return build_manifest(in_seconds(records, durations), durations)
    annotated = {record.video_id for record in records if record.duration}
    return build_manifest(records, {name: seconds for name, seconds in durations.items() if name not in annotated})
