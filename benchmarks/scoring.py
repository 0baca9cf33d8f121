"""Scores of TVR's size beside gathered ones, and prvr-eval at that size and at ten times its gallery."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from prvr.cache.about import SplitAbout
from prvr.cache.contents import Cache, Clips, Queries
from prvr.cache.file import write_cache
from prvr.model import Adapter, ModelSpec, affinity_scores

from .authors_way import gathered_scores
from .inputs import Inputs
from .measure import DEVICE, Row, command, timed

QUERIES, VIDEOS, FRAMES, WIDTH = 10_895, 2_179, 32, 512


def run(inputs: Inputs) -> Iterator[Row]:
    yield _scores(DEVICE)
    if DEVICE != "cpu":  # the commands' rows are about a laptop's memory
        return
    for times in (1, 10):
        cache = inputs.made(f"tvr-x{times}.h5", lambda path, times=times: write_random_cache(path, times * VIDEOS))
        for analysis in ("retrieval", "grounding"):
            seconds, memory = command("prvr-eval", analysis, "--cache", cache, "--device", "cpu")
            yield Row(f"prvr-eval {analysis}, {times * VIDEOS:,} videos", seconds, note=f"{memory:.2f} GB")


@torch.no_grad()
def _scores(device: str) -> Row:
    queries = F.normalize(torch.randn(QUERIES, WIDTH, device=device), dim=-1)
    frames = F.normalize(torch.randn(VIDEOS, FRAMES, WIDTH, device=device), dim=-1)
    # Gathering takes 18 MB a query. It gets the chunk size that suits it best, and on a CPU a share of the queries.
    some = queries if device == "cuda" else queries[:256]
    sizes = (128, 512) if device == "cuda" else (1, 4, 16, 64)
    theirs = min(timed(lambda n=n: [gathered_scores(each, frames) for each in some.split(n)]) for n in sizes)
    ours = timed(lambda: affinity_scores(queries, frames), repeats=3)
    product = timed(lambda: [F.linear(each, queries).shape for each in frames.flatten(0, 1).split(512)])
    stage = f"Scoring {QUERIES:,} x {VIDEOS:,} x {FRAMES}, {device}"
    return Row(stage, ours, "gathered scores", theirs * QUERIES / len(some), f"the bare product takes {product:.3g} s")


def write_random_cache(path: Path, videos: int) -> None:
    random = np.random.default_rng(0)

    def vectors(*shape: int) -> np.ndarray:
        return F.normalize(torch.from_numpy(random.standard_normal((*shape, WIDTH), np.float32)), dim=-1).numpy()

    def clips(rows: np.ndarray) -> Clips:
        times = np.tile(np.arange(FRAMES) + 0.5, (len(rows), 1))
        spans = np.tile([0.0, FRAMES], (len(rows), 1))
        return Clips(rows, spans, times, np.ones(times.shape, np.float32), vectors(*times.shape).astype(np.float16))

    ids = np.arange(QUERIES).astype(str)
    table = pd.DataFrame({"id": ids, "text": ids, "video": np.arange(QUERIES) * videos // QUERIES})
    queries = Queries(table, np.tile([4.0, 9.0], (QUERIES, 1, 1)), vectors(QUERIES))
    about = SplitAbout(dataset="random", videos=videos, expected_videos=videos)
    gallery = pd.DataFrame({"id": np.arange(videos).astype(str), "duration": float(FRAMES)})
    parts = map(clips, np.array_split(np.arange(videos), videos // 500))
    write_cache(path, Cache(Adapter(ModelSpec()), gallery, Clips.none(), queries, vectors(2048), about), parts, videos)
