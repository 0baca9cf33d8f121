"""For large libraries: a faiss index of every frame at two bits a dimension, to pick clips worth scoring exactly.

It is scanned whole. Sentences lie far from all frames in CLIP's space, so an inverted file would look in the wrong cells.
"""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from ..cache.contents import Cache
from ..common.console import progress
from ..common.extras import need
from ..common.files import atomic

EXACT_FRAMES = 250_000  # up to here, scoring every frame is instant
TRAINING_CLIPS, FRAMES_AT_ONCE = 2048, 1 << 16
FRAMES_A_CANDIDATE = 8  # a good clip tends to bring several of its frames


def needs_shortlist(cache: Cache) -> bool:
    return cache.clips.times.size > EXACT_FRAMES


def index_path(cache: Cache) -> Path:
    """Named by what the cache holds, so that one which is behind is never read."""
    assert cache.path
    return cache.path.with_name(f".{cache.path.name}.{cache.about['fingerprints']['clips']}.faiss")


def keep_in_step(cache: Cache) -> None:
    """The caller holds the cache's lock."""
    assert cache.path
    path = index_path(cache)
    if needs_shortlist(cache) and not path.exists():
        index = _build(cache.clips.embeddings)
        with atomic(path) as scratch, scratch.open("wb") as file:
            faiss = need("faiss", "search")
            faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
    for other in path.parent.glob(f".{glob.escape(cache.path.name)}.{'?' * 16}.faiss"):
        if other != path:
            other.unlink()


def _build(embeddings: Any) -> Any:
    faiss, (clips, frames, width) = need("faiss", "search"), embeddings.shape
    # The rotation spreads CLIP's few dominant dimensions over all the codes.
    index = faiss.index_factory(width, f"RR{width},PQ{width // 2}x4fs", faiss.METRIC_INNER_PRODUCT)
    sample = np.sort(np.random.default_rng(0).permutation(clips)[:TRAINING_CLIPS])
    index.train(np.concatenate([embeddings[row] for row in sample]).astype(np.float32))
    size = max(1, FRAMES_AT_ONCE // frames)
    with progress("Building the shortlist", clips) as advance:
        for start in range(0, clips, size):
            index.add(embeddings[start : start + size].reshape(-1, width).astype(np.float32))
            advance(min(size, clips - start))
    return index


class Shortlist:
    def __init__(self, cache: Cache) -> None:
        self.index, self.frames = need("faiss", "search").read_index(str(index_path(cache))), cache.clips.times.shape[1]

    def candidates(self, query: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` clips whose best frames look best, in the cache's order."""
        (frames,) = self.index.search(query[None], min(self.index.ntotal, count * FRAMES_A_CANDIDATE))[1]
        clips = frames[frames >= 0] // self.frames
        return np.sort(clips[np.sort(np.unique(clips, return_index=True)[1])[:count]])
