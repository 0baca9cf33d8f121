"""Which annotation file, and which query in it, belongs to which split."""

import re
from dataclasses import replace
from pathlib import Path

from ..common.errors import UserError, listing
from ..common.formats import digest
from .benchmark_readers import BENCHMARK_READERS, read_usual
from .benchmarks import Benchmark
from .readers import READERS, read_annotations
from .records import SPLIT_WORDS, Record

SPLITS = ("train", "val", "test")
HELD_OUT_SHARE = 0.1


def split_in_name(path: Path) -> str | None:
    name = path.name.lower()
    if glued := re.search(r"(train|val|test)\.caption\.txt$", name):
        return glued[1]
    splits = {SPLIT_WORDS[word] for word in re.split(r"[^a-z]+", name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def find_files(benchmark: Benchmark, location: Path, split: str) -> list[Path]:
    """A benchmark split's files: by their usual name, or else the only one that names the split."""
    files, source = _annotation_files(location, "**/*"), benchmark.splits[split]
    for pattern in source.files:
        if usual := [path for path in files if path.match(pattern)]:
            return usual if source.several else _at_most_one(usual, split)
    spoken_for = {name for each in benchmark.splits.values() for name in (*each.files, each.companion)}
    others = [path for path in files if path.name not in spoken_for]
    if location.is_file():  # named outright, it is of the last split that prep makes by default, unless it says
        return [path for path in others if (split_in_name(path) or default_splits(benchmark)[-1]) == split]
    return _at_most_one([path for path in others if split_in_name(path) == split and path.suffix != ".json"], split)


def default_splits(benchmark: Benchmark) -> list[str]:
    return [split for split in benchmark.splits if split != "test"]


def read_benchmark(benchmark: Benchmark, location: Path, splits: list[str]) -> list[Record]:
    """The records of those `splits` that have a file at `location`."""
    read, records = BENCHMARK_READERS.get(benchmark.name, read_usual), []
    for split in splits:
        name = benchmark.splits[split].companion
        companions = (location.parent.glob(name) if location.is_file() else location.rglob(name)) if name else ()
        companion = next(iter(companions), None)
        for path in find_files(benchmark, location, split):
            records += [replace(record, split=split) for record in read(path, companion)]
    return records


def read_custom(location: Path) -> tuple[list[Record], list[str]]:
    """The records of one file or of a folder with a file a split, and notes on how they were split."""
    files = _annotation_files(location, "*")
    named = {split: _at_most_one([path for path in files if split_in_name(path) == split], split) for split in SPLITS}
    chosen: dict[str | None, Path] = {split: path for split, paths in named.items() for path in paths}
    chosen = chosen or dict(zip([None], _at_most_one(files, "the annotations")))
    if not chosen:
        raise UserError(f"There are no annotations in {location}. Name a file or folder with --annotations.")
    notes = [f"ignored {path}: its name gives no split" for path in files if path not in chosen.values()]
    records = []
    for split, path in chosen.items():
        rows = read_annotations(path)
        unmarked = [row for row in rows if row.split is None]
        if 0 < len(unmarked) < len(rows):
            raise UserError(f"{unmarked[0].where}: no split, though other rows have one. Write train, val or test.")
        for row in unmarked:
            row.split = split or "train"
        records += rows
    return records, notes + ensure_val(records)


def ensure_val(records: list[Record]) -> list[str]:
    splits = {record.split for record in records}
    if "val" in splits:
        return []
    if "test" in splits:
        moved = [record for record in records if record.split == "test"]
        note = "no val split: test is used as val"
    else:
        videos = sorted({record.video_id for record in records}, key=digest)
        held_out = set(videos[: max(1, round(len(videos) * HELD_OUT_SHARE))])
        moved = [record for record in records if record.video_id in held_out]
        note = f"no val split: held out {len(held_out):,} of {len(videos):,} videos"
    for record in moved:
        record.split = "val"
    return [note]


def _annotation_files(location: Path, pattern: str) -> list[Path]:
    if location.is_file():
        return [location]
    paths = sorted(location.glob(pattern))
    visible = [path for path in paths if not any(part[0] in ".~" for part in path.relative_to(location).parts)]
    return [path for path in visible if path.suffix.lower() in (*READERS, ".parquet") and path.is_file()]


def _at_most_one(files: list[Path], role: str) -> list[Path]:
    if len(files) > 1:
        raise UserError(
            f"Several files could hold {role}:\n{listing(files)}\n"
            "Name one with --annotations, or keep one a split, with train, val or test in its name."
        )
    return files
