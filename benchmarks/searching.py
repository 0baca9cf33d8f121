"""Queries beside faiss's flat search. These need real weights."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import torch

from prvr.model.matching import Stored
from prvr.model.scorers import Affinity, BestFrame
from prvr.model.scores import clip_scores
from prvr.search import open_library

from .inputs import Inputs
from .libraries import library
from .measure import Row, command, duration, timed

QUERIES = 100

WARM_QUERIES = """
import glob, json, os, statistics, sys, time
from prvr.search import open_library
library, texts = open_library(sys.argv[1]), json.load(sys.stdin)
library.search("a first query")
for path in glob.glob(sys.argv[1] + ".volumes/*.npy") + glob.glob(sys.argv[1] + ".words"):
    os.fsync(file := os.open(path, os.O_RDONLY))
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
def seconds(text):
    start = time.perf_counter()
    library.search(text)
    return time.perf_counter() - start
medians = [statistics.median(map(seconds, texts)) for _ in range(2)]
print(*medians, int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]) / 1e6)
"""


def warm_queries(path: Path, texts: list[str]) -> tuple[float, str]:
    """In a process that has the library open, with its volumes and words out of the file cache, and then in it."""
    output = subprocess.check_output([sys.executable, "-c", WARM_QUERIES, path], input=json.dumps(texts), text=True)
    from_disk, again, memory = map(float, output.split())
    return from_disk, f"{duration(again)} from the file cache; {memory:.2f} GB of memory"


def run(inputs: Inputs) -> Iterator[Row]:
    texts = inputs.captions(QUERIES)
    for hours in (20, 1000):
        path = library(inputs, hours)
        cold = sorted(command("prvr-search", "query", texts[0], "--cache", path)[0] for _ in range(3))[1]
        warm, note = warm_queries(path, texts)
        flat, (kept, _), (weighted_kept, weighted) = _flat_search_and_recall(path, texts)
        note += f"; keeps {kept:.1f}% of the exact top 10"
        yield Row(f"A warm query, {hours:,} hours", warm, "faiss flat, without the text", flat, note)
        yield Row("The same by ITA's weighted score", weighted, note=f"keeps {weighted_kept:.1f}%")
        yield Row("prvr-search query, from cold", cold)


def _flat_search_and_recall(path: Path, texts: list[str]) -> tuple[Any, ...]:
    """Then a recall and a query's time by best frame, and the same by ITA's score."""
    opened, scorings = open_library(path), [BestFrame(), Affinity(4, 0.05)]
    queries, embeddings = torch.stack([opened.embed(text) for text in texts]), opened.cache.clips.embeddings
    flat, scores, recalls = faiss.IndexFlatIP(embeddings.shape[2]), [], []
    for start in range(0, len(embeddings), 1000):
        frames = embeddings[start : start + 1000].astype(np.float32)
        hubs = {"frames": torch.from_numpy(opened.cache.clips.hubness[start : start + 1000, :, None])}
        flat.add(frames.reshape(-1, frames.shape[2]))
        scores.append(clip_scores(queries, Stored(torch.from_numpy(frames), hubs=hubs), scorings))
    for opened.ranker.scorer, exact in zip(scorings, torch.cat(scores, 2).topk(10).indices.tolist()):
        kept = [len(set(best) & set(opened.ranker.best(query, 10)[0])) for query, best in zip(queries, exact)]
        recalls.append((10 * float(np.mean(kept)), timed(lambda each=iter(texts): opened.search(next(each)), 21)))  # noqa: B008
    return timed(lambda: flat.search(queries[:1].numpy(), 10), repeats=5), *recalls
