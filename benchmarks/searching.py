"""Queries beside faiss's flat search, and indexing beside a plain loop. These need OpenAI's ViT-B/32 weights."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import faiss
import numpy as np
import open_clip
import pandas as pd
import torch

from prvr.cache import open_cache
from prvr.cache.contents import Cache, Clips
from prvr.cache.file import write_cache
from prvr.model.matching import Stored
from prvr.model.scorers import Affinity, BestFrame
from prvr.model.scores import clip_scores
from prvr.search import index_folder, open_library
from prvr.search.hubs import frame_hubness

from .inputs import Inputs
from .measure import Row, command, timed

FRAMES, QUERIES = 32, 100
BACKBONE = os.environ.get("PRVR_BENCH_BACKBONE", "ViT-B-32")  # of the libraries that are queried
NOISE = 0.35  # the length of what is added to a unit embedding; half is shared by a window's frames

WARM_QUERIES = """
import json, sys, time
from prvr.search import open_library
library, times = open_library(sys.argv[1]), []
for text in json.load(sys.stdin):
    start = time.perf_counter()
    library.search(text)
    times.append(time.perf_counter() - start)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(sorted(times)[len(times) // 2], int(peak) / 1e6)
"""


def run(inputs: Inputs) -> Iterator[Row]:
    videos = inputs.scratch("videos")
    for video in [*inputs.real_videos()[:10], inputs.video(480, 150, 250), inputs.video(480, 600, 30)]:
        (videos / video.name).symlink_to(video.resolve())
    ours, _ = command(
        "prvr-search", "index", videos, "--backbone", "ViT-B-32", "--cache", inputs.scratch("library") / "library.h5"
    )
    seconds = open_cache(inputs.folder / "library/library.h5").videos["duration"].sum()
    yield Row(
        f"prvr-search index, {seconds / 60:.0f} min of video", ours, "a plain loop", timed(lambda: _plain_loop(videos))
    )

    seeds = inputs.made(
        "seeds.h5", lambda path: index_folder(inputs.varied_videos() or videos, path, fps=0.25, backbone=BACKBONE)
    )
    texts = inputs.captions(QUERIES)
    for windows in (2_179, 100_000):
        path = inputs.made(f"library-{windows}.h5", lambda path, n=windows: _perturbed(open_cache(seeds), n, path))
        building = timed(lambda path=path: open_library(path))
        cold = sorted(command("prvr-search", "query", texts[0], "--cache", path)[0] for _ in range(3))[1]
        line = [sys.executable, "-c", WARM_QUERIES, path]
        warm, memory = map(float, subprocess.check_output(line, input=json.dumps(texts), text=True).split())
        flat, (kept, _), (weighted_kept, weighted) = _flat_search_and_recall(path, texts)
        note = f"{memory:.2f} GB; keeps {kept:.1f}% of the exact top 10; first opened in {building:.0f} s"
        yield Row(f"A warm query, {windows * FRAMES:,} frames", warm, "faiss flat, without the text", flat, note)
        yield Row("The same by ITA's weighted score", weighted, note=f"keeps {weighted_kept:.1f}%")
        yield Row("prvr-search query, from cold", cold)


@torch.no_grad()
def _plain_loop(folder: Path) -> None:
    """A frame a second, in fp32 batches of 32. Its imports are not timed, while prvr's are."""
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    for path in folder.iterdir():
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            pictures = []
            for frame in container.decode(video=0):
                if frame.time >= len(pictures) + 0.5:
                    pictures.append(transform(frame.to_image()))  # pyright: ignore
        for batch in torch.stack(pictures).split(32):
            model.encode_image(batch)  # pyright: ignore


def _perturbed(seeds: Cache, windows: int, path: Path) -> None:
    """Windows of four runs of real frames each, moved by noise that has the real frames' covariance."""
    real, random = torch.from_numpy(seeds.clips.embeddings[:]).float(), torch.Generator().manual_seed(0)
    _, spread, axes = torch.linalg.svd(real.flatten(0, 1) - real.mean((0, 1)), full_matrices=False)
    colour = NOISE / 2**0.5 * (spread / spread.norm())[:, None] * axes

    def clips(rows: np.ndarray) -> Clips:
        frames = real[torch.randint(len(real), (len(rows), FRAMES // real.shape[1]), generator=random)].flatten(1, 2)
        for shape in ((len(rows), 1), (len(rows), FRAMES)):
            frames += torch.randn(*shape, len(colour), generator=random) @ colour
        starts = FRAMES * (rows[:, None] % 20).astype(float)
        times, embeddings = (
            starts + np.arange(FRAMES) + 0.5,
            torch.nn.functional.normalize(frames, dim=-1).half().numpy(),
        )
        spans, norms = starts + np.array([0, FRAMES]), np.ones(times.shape, np.float32)
        return Clips(rows // 20, spans, times, norms, embeddings, hubness=frame_hubness(embeddings, seeds.bank))

    videos = pd.DataFrame({"id": np.arange(-(-windows // 20)).astype(str), "duration": 20.0 * FRAMES})
    parts = map(clips, np.array_split(np.arange(windows), windows // 500))
    write_cache(path, replace(seeds, videos=videos), parts, windows)


def _flat_search_and_recall(path: Path, texts: list[str]) -> tuple[Any, ...]:
    """Then a recall and a query's time by best frame, and the same by ITA's score."""
    library, scorings = open_library(path), [BestFrame(), Affinity(4, 0.05)]
    queries, embeddings = torch.stack([library.embed(text) for text in texts]), library.cache.clips.embeddings
    flat, scores, recalls = faiss.IndexFlatIP(embeddings.shape[2]), [], []
    for start in range(0, len(embeddings), 250):
        frames = embeddings[start : start + 250].astype(np.float32)
        hubs = {"frames": torch.from_numpy(library.cache.clips.hubness[start : start + 250, :, None])}
        flat.add(frames.reshape(-1, frames.shape[2]))
        scores.append(clip_scores(queries, Stored(torch.from_numpy(frames), hubs=hubs), scorings))
    for library.ranker.scorer, exact in zip(scorings, torch.cat(scores, 2).topk(10).indices.tolist()):
        kept = [len(set(best) & set(library.ranker.best(query, 10)[0])) for query, best in zip(queries, exact)]
        recalls.append((10 * float(np.mean(kept)), timed(lambda each=iter(texts): library.search(next(each)), 21)))  # noqa: B008
    return timed(lambda: flat.search(queries[:1].numpy(), 10), repeats=5), *recalls
