"""For large libraries: a faiss index of every frame at two bits a dimension, to pick clips worth scoring exactly.

It is scanned whole. Sentences lie far from all frames in CLIP's space, which suits an inverted file badly.
"""

import glob
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..cache.contents import Cache
from ..common.console import progress
from ..common.extras import need
from ..common.files import atomic, through_link

EXACT_FRAMES = 250_000  # up to here, scoring every frame is instant
TRAINING_CLIPS, FRAMES_AT_ONCE = 2048, 1 << 16
# Clips to score exactly, and frames to ask the index for. A weighted score can come from several frames that
# are only fairly good, so it takes a longer look.
BEST_FRAME_BUDGET, WEIGHTED_BUDGET = (1024, 8_000), (6144, 800_000)
HUB_WEIGHT = 0.1  # about the size of a sentence's largest numbers
GRAM_STEPS = 127  # cosines between a clip's frames are kept in a byte


def needs_shortlist(cache: Cache) -> bool:
    return cache.clips.times.size > EXACT_FRAMES


def relative_hubness(cache: Cache) -> np.ndarray | None:
    """[C,T], less its mean. That changes no rank, and keeps scores near the cosines."""
    return None if cache.clips.hubness is None else cache.clips.hubness - cache.clips.hubness.mean()


def index_path(cache: Cache) -> Path:
    """Named by what the cache holds, so that one which is behind is never read."""
    assert cache.path
    file = through_link(cache.path)
    return file.with_name(f".{file.name}.{cache.about.fingerprints['clips']}.faiss")


def keep_in_step(cache: Cache) -> None:
    """The caller holds the cache's lock."""
    assert cache.path
    path = index_path(cache)
    if needs_shortlist(cache) and not path.exists():
        index, mean, grams = _build(cache.clips.embeddings, relative_hubness(cache))
        with atomic(path) as scratch, scratch.open("wb") as file:
            faiss = need("faiss", "search")
            faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
            np.save(file, mean)
            np.save(file, grams)
    for other in path.parent.glob(f".{glob.escape(through_link(cache.path).name)}.{'?' * 16}.faiss"):
        if other != path:
            other.unlink()


def _build(embeddings: Any, hubness: np.ndarray | None) -> tuple[Any, np.ndarray, np.ndarray]:
    faiss, (clips, frames, _), random = need("faiss", "search"), embeddings.shape, np.random.default_rng(0)

    def with_hubness(vectors: np.ndarray, rows: Any) -> np.ndarray:
        """Its hubness is two more numbers of a frame, which a query's own two take off the inner product."""
        if hubness is None:
            return vectors
        return np.concatenate([vectors, np.repeat(hubness[rows][..., None] / 2 / HUB_WEIGHT, 2, -1)], -1)

    rows = np.sort(random.permutation(clips)[:TRAINING_CLIPS])
    sample = np.concatenate([with_hubness(embeddings[row].astype(np.float32), row) for row in rows])
    width = sample.shape[1]
    mean = sample.mean(0, dtype=np.float32)
    # Whitening frames halfway, and undoing it on the query, keeps inner products and minimises the codes' error in
    # them. The rotation then spreads what is left of CLIP's few dominant directions over all the codes.
    variances, axes = np.linalg.eigh(np.cov(sample - mean, rowvar=False))
    scales, rotation = (
        (variances + 0.01 * variances.mean() + 1e-12) ** 0.25,
        np.linalg.qr(random.normal(size=axes.shape))[0],
    )
    for_frames, for_queries = ((axes * scales**power @ rotation).astype(np.float32) for power in (-1, 1))

    codes = faiss.index_factory(width, f"PQ{width // 2}x4fs", faiss.METRIC_INNER_PRODUCT)
    codes.train((sample - mean) @ for_frames)
    size, grams = max(1, FRAMES_AT_ONCE // frames), np.empty((clips, frames, frames), np.int8)
    with progress("Building the shortlist", clips) as advance:
        for start in range(0, clips, size):
            some = embeddings[start : start + size].astype(np.float32)
            codes.add((with_hubness(some, slice(start, start + size)).reshape(-1, width) - mean) @ for_frames)
            grams[start : start + size] = np.rint(GRAM_STEPS * (some @ some.mT))
            advance(min(size, clips - start))
    transform = faiss.LinearTransform(width, width, False)
    faiss.copy_array_to_vector(for_queries.T.ravel(), transform.A)
    transform.is_trained = True
    return faiss.IndexPreTransform(transform, codes), mean, grams


class Shortlist:
    def __init__(self, cache: Cache) -> None:
        faiss = need("faiss", "search")
        with index_path(cache).open("rb") as file:
            self.index = faiss.read_index(faiss.PyCallbackIOReader(file.read))
            self.mean, self.grams = np.load(file), np.load(file)

    def rough_frames(self, query: np.ndarray, asked: int, top_k: int) -> tuple[np.ndarray, ...]:
        """The clips [C] of the frames that look best, then the places [C,k], scores [C,k] and Grams of their best k.

        Where fewer than k of a clip's frames look good, the other scores are -1.
        """
        query = np.pad(query, (0, len(self.mean) - len(query)), constant_values=-HUB_WEIGHT)
        (scores,), (found,) = self.index.search(query[None], min(self.index.ntotal, asked))
        clip, frame = np.divmod(found[found >= 0], self.grams.shape[1])
        row, clips = pd.factorize(clip)
        place = pd.Series(row).groupby(row).cumcount().to_numpy()
        kept = np.flatnonzero(place < top_k)
        cosines, frames = np.full((len(clips), top_k), -1, np.float32), np.zeros((len(clips), top_k), int)
        cosines[row[kept], place[kept]], frames[row[kept], place[kept]] = scores[kept] + self.mean @ query, frame[kept]
        grams = self.grams[clips[:, None, None], frames[:, :, None], frames[:, None]]
        return clips, frames, cosines, grams / np.float32(GRAM_STEPS)
