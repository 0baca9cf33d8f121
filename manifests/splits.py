"""Which annotation file, and which query in it, belongs to which split."""

import re
from pathlib import Path

from ..common.errors import UserError, listing
from ..common.formats import digest
from .benchmarks import Benchmark
from .readers import READERS, read_annotations, read_durations
from .records import SPLIT_WORDS, Record

SPLITS = ("train", "val", "test")
HELD_OUT_SHARE = 0.1


def split_in_name(path: Path) -> str | None:
    name = path.name.lower()
    if glued := re.search(r"(train|val|test)\.caption\.txt$", name):
        return glued[1]
    splits = {SPLIT_WORDS[word] for word in re.split(r"[^a-z]+", name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def find_file(benchmark: Benchmark, location: Path, split: str) -> Path | None:
    """A benchmark split's file: by its usual name, or else the only one that names the split."""
    files = _annotation_files(location, "**/*")
    for name in benchmark.splits[split].files:
        if usual := [path for path in files if path.name == name]:
            return _only(usual, split)
    spoken_for = {name for source in benchmark.splits.values() for name in (*source.files, source.durations)}
    others = [path for path in files if path.name not in spoken_for and path.suffix != ".json"]
    return _only([path for path in others if split_in_name(path) == split], split)


def read_benchmark(benchmark: Benchmark, location: Path, splits: list[str]) -> list[Record]:
    """The records of those `splits` that have a file at `location`."""
    records = []
    for split in splits:
        if path := find_file(benchmark, location, split):
            durations = _durations(benchmark.splits[split].durations, location)
            for record in read_annotations(path):
                record.split = split
                record.duration = record.duration or durations.get(record.video_id)
                records.append(record)
    return records


def read_custom(location: Path) -> tuple[list[Record], list[str]]:
    """The records of one file or of a folder with a file a split, and notes on how they were split."""
    files = _annotation_files(location, "*")
    named = {split: _only([path for path in files if split_in_name(path) == split], split) for split in SPLITS}
    chosen = {split: path for split, path in named.items() if path} or {None: _only(files, "the annotations")}
    notes = [f"ignored {path}: its name gives no split" for path in files if path not in chosen.values()]
    records = []
    for split, path in chosen.items():
        if path is None:
            raise UserError(f"There are no annotations in {location}. Name a file or folder with --annotations.")
        rows = read_annotations(path)
        unmarked = [row for row in rows if row.split is None]
        if 0 < len(unmarked) < len(rows):
            raise UserError(f"{unmarked[0].where}: no split, though other rows have one. Write train, val or test.")
        for row in unmarked:
            row.split = split or "train"
        records += rows
    return records, notes + _ensure_val(records)


def _ensure_val(records: list[Record]) -> list[str]:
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
    return [path for path in visible if path.suffix.lower() in READERS and path.is_file()]


def _only(files: list[Path], role: str) -> Path | None:
    if len(files) > 1:
        raise UserError(
            f"Several files could hold {role}:\n{listing(files)}\n"
            "Name one with --annotations, or keep one a split, with train, val or test in its name."
        )
    return files[0] if files else None


def _durations(name: str | None, location: Path) -> dict[str, float]:
    paths = (location.parent.glob(name) if location.is_file() else location.rglob(name)) if name else ()
    return next(map(read_durations, paths), {})
