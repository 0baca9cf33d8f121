"""Which annotation file, and which query in it, belongs to which split."""

import re
from dataclasses import replace
from pathlib import Path

from ..common.errors import UserError, listing
from .benchmark_readers import BENCHMARK_READERS, read_usual
from .benchmarks import Benchmark
from .holdout import hold_out
from .readers import READERS, read_annotations
from .records import SPLIT_WORDS, Record

SPLITS = ("train", "val", "test")
METADATA = "metadata"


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
        others = others or [path for path in files if path.name == source.companion]
        names = {split, split_in_name(Path(source.files[0]))}  # the val of Charades and MSR-VTT is published as test
        return [path for path in others if (split_in_name(path) or default_splits(benchmark)[-1]) in names]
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
            found = list(read(path, companion))
            mixed = len({record.split for record in found}) > 1
            records += [replace(record, split=split) for record in found if not mixed or record.split == split]
    return records


def read_custom(location: Path) -> tuple[list[Record], list[str]]:
    """The records of one file, or of a folder with a file a split or in Hugging Face's layout, and notes on them."""
    files = _annotation_files(location, "*")
    if location.is_dir() and all(path.stem == METADATA for path in files) and (listed := metadata_files(location)):
        return _with_val([record for path in listed for record in _read_metadata(location, path)], [])
    named = {split: _at_most_one([path for path in files if split_in_name(path) == split], split) for split in SPLITS}
    chosen: dict[str | None, Path] = {split: path for split, paths in named.items() for path in paths}
    chosen = chosen or dict(zip([None], _at_most_one(files, "the annotations")))
    if not chosen:
        raise UserError(f"There are no annotations in {location}. Name a file or folder with --annotations.")
    notes = [f"ignored {path}: its name gives no split" for path in files if path not in chosen.values()]
    return _with_val([record for split, path in chosen.items() for record in _read_split(path, split)], notes)


def metadata_files(folder: Path) -> list[Path]:
    """Hugging Face's layout has one beside the videos that it names, as in train/metadata.jsonl."""
    found = [path for depth in range(3) for path in _annotation_files(folder, f"{'*/' * depth}{METADATA}.*")]
    return [_at_most_one([each for each in found if each.parent == path.parent], "the metadata")[0] for path in found]


def _read_metadata(folder: Path, path: Path) -> list[Record]:
    records = _read_split(path, None)
    for record in records:
        record.video_id = "/".join([*path.parent.relative_to(folder).parts, record.video_id])
        named = [SPLIT_WORDS[part] for part in record.video_id.lower().split("/")[:-1] if part in SPLIT_WORDS]
        record.split = record.split or next(iter(named), None)
    return records


def _read_split(path: Path, split: str | None) -> list[Record]:
    records = read_annotations(path)
    unmarked = [record for record in records if record.split is None]
    if 0 < len(unmarked) < len(records):
        raise UserError(f"{unmarked[0].where}: no split, though other rows have one. Write train, val or test.")
    for record in unmarked:
        record.split = split
    return records


def _with_val(records: list[Record], notes: list[str]) -> tuple[list[Record], list[str]]:
    splits = {record.split for record in records}
    for record in records:
        record.split, record.drawn = record.split or "train", not splits & {"val", "test"}
        if record.split == "test" and "val" not in splits:
            record.split, record.remark = "val", f"which is the test split in {Path(record.file).name}"
    if "val" not in splits:
        source = "test is used as val" if "test" in splits else "about a tenth of the videos is held out, for good"
        notes = [*notes, f"there is no val split, so {source}"]
    return hold_out(records), notes


def _annotation_files(location: Path, pattern: str) -> list[Path]:
    if location.is_file():
        return [location]
    paths = sorted(location.glob(pattern))
    visible = [path for path in paths if not any(part[0] in ".~" for part in path.relative_to(location).parts)]
    files = [path for path in visible if path.suffix.lower() in READERS and path.is_file()]
    return [path for path in files if path.suffix.lower() != ".xlsx"] or files  # a workbook lies beside its exports


def _at_most_one(files: list[Path], role: str) -> list[Path]:
    if len(files) > 1:
        raise UserError(
            f"Several files could hold {role}:\n{listing(files)}\n"
            "Name one with --annotations, or keep one a split, with train, val or test in its name."
        )
    return files
