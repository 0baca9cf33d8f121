"""Each command at a size and at ten times that. A tiny model and tiny videos let the bookkeeping show."""

import json
import shlex
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
from safetensors.torch import save_file

from .inputs import Inputs
from .measure import Row, command, ffmpeg

VIDEOS, QUERIES_A_VIDEO = 200, 5
TINY = {
    "embed_dim": 64,
    "vision_cfg": {"image_size": 224, "patch_size": 56, "layers": 2, "width": 64},
    "text_cfg": {"width": 64, "heads": 1, "layers": 1},
}
PREP = "prvr-prep custom --videos raw --annotations raw --frames 4 --jitter 1"
ANALYSES = [
    *("retrieval", "grounding", "moments", "frames", "transitions", "sweep", "breakdown", "report", "ranking"),
    *("retrieval --rerank bank", "retrieval --pooling windows", "figure --query val0#0"),
]
METHOD = shlex.quote(f"{Path(__file__).parents[1]}/examples/neighbours.py:Neighbours")

Line = tuple[str, str]  # a row's name, and its command


def run(inputs: Inputs) -> Iterator[Row]:
    small, large = (_measure(inputs, times * VIDEOS) for times in (1, 10))
    for name, (seconds, memory) in large.items():
        before = f"{small[name][0]:.1f} s and {small[name][1]:.2f} GB at a tenth"
        yield Row(f"{name}, {10 * VIDEOS:,} videos", seconds, note=f"{memory:.2f} GB; {before}")


def _measure(inputs: Inputs, videos: int) -> dict[str, tuple[float, float]]:
    clip = inputs.made("tiny.mp4", lambda path: ffmpeg("-f", "lavfi", "-i", "testsrc2=s=64x64:r=2:d=8", path))
    texts, backbone = iter(inputs.queries(2 * videos * QUERIES_A_VIDEO)), inputs.made("tiny", _write_tiny)
    with chdir(inputs.scratch("growth")):
        Path("raw").mkdir()
        for split in ("train", "val"):
            for number in range(videos):
                _add_video(f"{split}{number}", clip, split, [next(texts) for _ in range(QUERIES_A_VIDEO)])
        lines = _lines(shlex.quote(f"--backbone=local-dir:{backbone}"), clip)
        return {name: command(*shlex.split(line)) for name, line in lines}


def _lines(backbone: str, clip: Path) -> Iterator[Line]:
    """Each is run before the next is asked for."""
    yield "prvr-prep", PREP
    yield "prvr-prep, with nothing to do", PREP
    yield "prvr-train, an epoch", f"prvr-train --shards shards/custom --epochs 1 --out ita {backbone}"
    yield "prvr-cache build", "prvr-cache build --run ita"
    for analysis in ANALYSES:
        yield f"prvr-eval {analysis}", f"prvr-eval {analysis}"
    yield from _on_features(backbone)
    yield from _exchanging()

    _add_video("new", clip, "val", ["One more."])
    yield "prvr-prep, with one more video", PREP
    yield "prvr-cache build, following it", "prvr-cache build"
    pd.read_json("raw/val.jsonl", lines=True).to_excel("val.xlsx", index=False)
    yield "prvr-prep of a workbook", "prvr-prep custom --name book --annotations val.xlsx --manifest-only"

    yield "prvr-search index", f"prvr-search index raw {backbone}"
    yield "prvr-search index, with nothing to do", "prvr-search index raw"
    yield "prvr-search query", "prvr-search query 'a dog'"


def _on_features(backbone: str) -> Iterator[Line]:
    for split in ("train", "val"):
        build = f"prvr-cache build --shards shards/custom --split {split} --cache {split}.h5 {backbone}"
        yield "prvr-cache build, of a plain model", build
    recipes = {"a method of your own": METHOD, "MS-SL": "ms-sl", "captions": "captions --set width=128"}
    for name, recipe in recipes.items():
        train = f"prvr-train --recipe {recipe} --cache train.h5 --val-cache val.h5 --epochs 1"
        yield f"prvr-train, an epoch of {name}", train
    yield "prvr-eval retrieval of MS-SL", "prvr-eval retrieval --run runs/custom-ms-sl --cache ms-sl.h5"
    yield "prvr-eval captions", "prvr-eval captions --cache val.h5 --no-meteor"
    yield "prvr-eval compare", "prvr-eval compare val.h5 feats.h5 ms-sl.h5"


def _exchanging() -> Iterator[Line]:
    for form in ("ms-sl", "moment-detr"):
        yield f"prvr-cache export, {form}", f"prvr-cache export --cache val.h5 --format {form} --split val --out {form}"
        yield (
            f"prvr-cache import, {form}",
            f"prvr-cache import --features {form} --shards shards/custom --cache from-{form}.h5",
        )
    for form, file in {"tvr": "ours.json", "qvhighlights": "ours.jsonl"}.items():
        yield f"prvr-eval submission, {form}", f"prvr-eval submission --format {form} --out {file}"
        yield f"prvr-eval predictions, {form}", f"prvr-eval predictions {file} --shards shards/custom"
    queries = pd.read_parquet("shards/custom/queries.parquet").query("split == 'val'")
    query_ids, video_ids = queries["query_id"].to_numpy(str), np.unique(queries["video_id"].to_numpy(str))
    scores = np.random.default_rng(0).random((len(query_ids), len(video_ids)), np.float32)
    np.savez("theirs.npz", scores=scores, query_ids=query_ids, video_ids=video_ids)
    yield "prvr-eval predictions, npz", "prvr-eval predictions theirs.npz --shards shards/custom"


def _add_video(name: str, clip: Path, split: str, texts: list[str]) -> None:
    """A different tail makes each a different file."""
    Path(f"raw/{name}.mp4").write_bytes(clip.read_bytes() + f"\0\0\0\x18free{name:16}".encode())
    with Path(f"raw/{split}.jsonl").open("a", encoding="utf-8") as file:
        for number, text in enumerate(texts):
            print(json.dumps({"video": name, "text": text, "start": number, "end": number + 3}), file=file)


def _write_tiny(path: Path) -> None:
    path.mkdir()
    (path / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
    save_file(open_clip.CLIP(**TINY).state_dict(), path / "open_clip_model.safetensors")
