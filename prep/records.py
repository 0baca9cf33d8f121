"""A dataset's records: read what is on disk, download what is public, and keep to the splits that are asked for."""

from collections.abc import Collection
from pathlib import Path

from ..common.console import say
from ..common.errors import UserError
from ..common.files import exclusive
from ..manifests.benchmarks import Benchmark
from ..manifests.records import Record
from ..manifests.splits import default_splits, find_files, read_benchmark, read_custom
from .fetch.download import download, is_archive, unpack


def gather_records(
    benchmark: Benchmark, location: Path, splits: Collection[str], packed: Collection[str], fetch: bool
) -> list[Record]:
    """The annotations at `location`. Of a benchmark, those of the named or the usual splits, and of the `packed`."""
    if not fetch and not location.exists():
        raise UserError(f"{location} does not exist. Name a file or folder with --annotations.")
    if not benchmark.splits:
        records, notes = read_custom(location)
        for note in notes:
            say(f"Note: {note}.")
        return records
    if unknown := set(splits) - benchmark.splits.keys():
        raise UserError(f"{benchmark.title} has no split {min(unknown)}, only {', '.join(benchmark.splits)}.")
    wanted = [split for split in benchmark.splits if split in {*(splits or default_splits(benchmark)), *packed}]
    if fetch:
        _download_annotations(benchmark, location, wanted)
    if not (records := read_benchmark(benchmark, location, wanted)):
        raise _no_annotations(benchmark, location, wanted[-1])
    return records


def of_splits(
    records: list[Record], benchmark: Benchmark, location: Path, splits: Collection[str], packed: Collection[str]
) -> list[Record]:
    """Naming a split never costs another that is packed."""
    present = {record.split for record in records}
    if absent := [split for split in splits if split not in present]:
        raise _no_annotations(benchmark, location, absent[0])
    if splits and (lost := sorted(set(packed) - present)):
        raise UserError(
            f"The dataset has a {lost[0]} split, and {location} has no annotations for it. Give --annotations those "
            f"of every split. To delete {lost[0]}, leave out --split and pass --overwrite."
        )
    return [record for record in records if not splits or record.split in {*splits, *packed}]


def _no_annotations(benchmark: Benchmark, location: Path, split: str) -> UserError:
    source = benchmark.splits.get(split)
    usual = f", as {source.files[0]}" if source else ""
    gated = f" They are gated: apply at {benchmark.videos.form}" if source and not source.urls else ""
    return UserError(f"{location} has no {split} annotations. Add them{usual}.{gated}")


def _download_annotations(benchmark: Benchmark, folder: Path, splits: list[str]) -> None:
    for split in splits:
        if find_files(benchmark, folder, split):
            continue
        try:
            with exclusive(folder):
                for url in benchmark.splits[split].urls:
                    if is_archive(path := download(url, folder)):
                        unpack(path, folder)
        except UserError as error:
            here = [f"--split {other}" for other in splits if find_files(benchmark, folder, other)]
            raise UserError(f"{error} {' '.join(here)} would use what is here." if here else str(error)) from None
