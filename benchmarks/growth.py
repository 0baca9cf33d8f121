"""Each command at a size and at ten times that. A tiny model and tiny videos let the bookkeeping show."""

import json
from collections.abc import Iterator
from pathlib import Path

import open_clip
from safetensors.torch import save_file

from .inputs import Inputs
from .measure import Row, command, ffmpeg

VIDEOS, QUERIES_A_VIDEO, FRAMES = 200, 5, 4
TINY = {
    "embed_dim": 64,
    "vision_cfg": {"image_size": 224, "patch_size": 56, "layers": 2, "width": 64},
    "text_cfg": {"width": 64, "heads": 1, "layers": 1},
}
ANALYSES = ["retrieval", "grounding", "moments", "frames", "transitions", "sweep", "breakdown", "report"]


def run(inputs: Inputs) -> Iterator[Row]:
    small, large = (_measure(inputs, times * VIDEOS) for times in (1, 10))
    for name, (seconds, memory) in large.items():
        before = f"{small[name][0]:.1f} s and {small[name][1]:.2f} GB at a tenth"
        yield Row(f"{name}, {10 * VIDEOS:,} videos", seconds, note=f"{memory:.2f} GB; {before}")


def _measure(inputs: Inputs, videos: int) -> dict[str, tuple[float, float]]:
    out, texts = inputs.scratch("growth"), iter(inputs.queries(2 * videos * QUERIES_A_VIDEO))
    clip = inputs.made("tiny.mp4", lambda path: ffmpeg("-f", "lavfi", "-i", "testsrc2=s=64x64:r=2:d=8", path))
    (out / "raw").mkdir()
    for split in ("train", "val"):
        for number in range(videos):  # a different tail makes each a different file
            (out / f"raw/{split}{number}.mp4").write_bytes(
                clip.read_bytes() + f"\0\0\0\x18free{split:5}{number:11}".encode()
            )
        rows = (
            {"video": f"{split}{n % videos}", "text": next(texts), "ts": [1, 5]}
            for n in range(videos * QUERIES_A_VIDEO)
        )
        (out / f"raw/{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))

    backbone, cache = ["--backbone", f"local-dir:{inputs.made('tiny', _write_tiny)}"], ["--cache", out / "feats.h5"]
    prep = [
        "custom",
        "--videos",
        out / "raw",
        "--annotations",
        out / "raw",
        "--frames",
        FRAMES,
        "--jitter",
        1,
        "--out",
        out,
    ]
    files = {"transitions": ["--plot", out / "plot.png"], "report": ["--out", out / "report.html"]}
    lines = {
        "prvr-prep": prep,
        "prvr-prep again": prep,
        "prvr-train": ["--shards", out / "custom", "--out", out / "run", "--epochs", 1, *backbone],
        "prvr-cache build": ["build", "--run", out / "run", *cache],
        **{f"prvr-eval {name}": [name, *cache, *files.get(name, [])] for name in ANALYSES},
        "prvr-eval compare": ["compare", f"a={cache[1]}", f"b={cache[1]}"],
        "prvr-search index": ["index", out / "raw", "--cache", out / "library.h5", *backbone],
        "prvr-search index again": ["index", out / "raw", "--cache", out / "library.h5"],
        "prvr-search query": ["query", "a dog", "--cache", out / "library.h5"],
    }
    return {name: command(name.split()[0], *arguments) for name, arguments in lines.items()}


def _write_tiny(path: Path) -> None:
    path.mkdir()
    (path / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
    save_file(open_clip.CLIP(**TINY).state_dict(), path / "open_clip_model.safetensors")
