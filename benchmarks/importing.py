"""prvr-cache import of features as large as TVR's, beside what the disk needs to move as many bytes."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from prvr.prep import prepare

from .inputs import Inputs
from .measure import Row, command, timed

VIDEOS, ROWS, WIDTH = 17_435, 1_000_000, 3072
QUERIES_A_VIDEO, TOKENS, TEXT_WIDTH = 5, 15, 768
CHUNK = 1 << 24


def run(inputs: Inputs) -> Iterator[Row]:
    root, out = inputs.made("tvr-features", _write_tree), inputs.scratch("importing")
    shards = prepare("tvr", out, annotations=root / "train.jsonl", splits="train", manifest_only=True)
    sources = [root / "FeatureData/i3d/feature.bin", *root.glob("TextData/*.hdf5")]
    _forget(sources)
    line = ["import", "--features", root, "--shards", shards, "--split", "train", "--cache", out / "feats.h5"]
    seconds, memory = command("prvr-cache", *line)
    written = (out / "feats.h5").stat().st_size
    (out / "feats.h5").unlink()
    _forget(sources)
    disk = timed(lambda: _copy(sources, out / "copy", written))
    (out / "copy").unlink()
    sizes = f"{sum(path.stat().st_size for path in sources) / 1e9:.1f} GB in, {written / 1e9:.1f} GB out"
    stage = f"prvr-cache import, {ROWS:,} rows of {WIDTH:,} and {VIDEOS * QUERIES_A_VIDEO:,} queries' tokens"
    yield Row(stage, seconds, "reading and writing as many bytes", disk, f"{memory:.2f} GB; {sizes}")


def _forget(paths: list[Path]) -> None:
    """So that they are read from the disk, and not from memory."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _copy(sources: list[Path], target: Path, size: int) -> None:
    share, buffer = size / sum(path.stat().st_size for path in sources), memoryview(bytearray(CHUNK))
    with target.open("wb") as copy:
        for path in sources:
            with path.open("rb") as file:
                while count := file.readinto(buffer):
                    copy.write(buffer[: round(count * share)])
        os.fsync(copy.fileno())


def _write_tree(root: Path) -> None:
    features, texts, random = root / "FeatureData/i3d", root / "TextData", np.random.default_rng(0)
    features.mkdir(parents=True)
    texts.mkdir()
    shares = random.uniform(0.25, 1.75, VIDEOS)
    lengths = np.diff(np.rint(ROWS * shares.cumsum() / shares.sum()).astype(int), prepend=0)
    frames = {f"show_s01e01_seg02_clip_{v}": range(length) for v, length in enumerate(lengths)}
    frames = {name: [f"{name}_{at}" for at in rows] for name, rows in frames.items()}
    (features / "video2frames.txt").write_text(str(frames))
    (features / "id.txt").write_text(" ".join(frame for ids in frames.values() for frame in ids))
    (features / "shape.txt").write_text(f"{ROWS} {WIDTH}")
    some = random.random((1000, WIDTH), np.float32)
    with (features / "feature.bin").open("wb") as file:
        for _ in range(ROWS // len(some)):
            file.write(some.data)
    queries = [(name, number) for name in frames for number in range(QUERIES_A_VIDEO)]
    with h5py.File(texts / "roberta_tvr_query_feat.hdf5", "w") as file:
        for name, number in queries:
            file[f"{name}#enc#{number}"] = some[number : number + TOKENS, :TEXT_WIDTH]
    (texts / "tvrtrain.caption.txt").write_text("".join(f"{name}#enc#{n} query {n}\n" for name, n in queries))
    rows = (
        {"vid_name": name, "desc": f"query {n}", "desc_id": row, "duration": 1.5 * len(frames[name]), "ts": [1, 5]}
        for row, (name, n) in enumerate(queries)
    )
    (root / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
