"""For large libraries: a faiss index of every frame at two bits a dimension, to pick clips worth scoring exactly.

It is scanned whole. Sentences lie far from all frames in CLIP's space, which suits an inverted file badly.
"""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..cache.contents import Cache, Clips
from ..cache.volumes import Volumes
from ..common.console import Advance, progress
from ..common.extras import need
from ..common.files import atomic, through_link

EXACT_FRAMES = 250_000  # up to here, scoring every frame is instant
VOLUME_FRAMES = 100_000
TRAINING_CLIPS, FRAMES_AT_ONCE = 2048, 1 << 14
HUB_WEIGHT = 0.1  # about the size of a sentence's largest numbers
GRAM_STEPS = 127  # cosines between a clip's frames are kept in a byte


@dataclass(frozen=True)
class Shelf:
    """Clips that share a shortlist: a full volume, or all of a large cache that has no volumes."""

    index: Path  # named by what it holds, so that one which is behind is never read
    rows: np.ndarray  # in the cache; of copies of a video, only one's


def is_large(frames: int) -> bool:
    return frames > EXACT_FRAMES


def fills_a_volume(frames: int) -> bool:
    return frames >= VOLUME_FRAMES


def originals(cache: Cache) -> np.ndarray:
    """[C]: for each clip, the row by which its shelf knows it."""
    volumes, rows = cache.clips.embeddings, np.arange(len(cache.clips.video))
    return _rows_by_place(volumes)[volumes.places] if isinstance(volumes, Volumes) else rows


def shelves(cache: Cache) -> list[Shelf]:
    embeddings = cache.clips.embeddings
    if isinstance(embeddings, Volumes):
        volumes = zip(embeddings.paths, np.split(_rows_by_place(embeddings), embeddings.starts[1:]))
        every = [Shelf(path.with_suffix(".faiss"), rows) for path, rows in volumes]
        return [shelf for shelf in every if fills_a_volume(len(shelf.rows) * embeddings.shape[1])]
    if not (cache.path and is_large(cache.clips.times.size)):
        return []
    file = through_link(cache.path)
    index = file.with_name(f".{file.name}.{cache.about.fingerprints['clips']}.faiss")
    return [Shelf(index, np.arange(len(embeddings)))]


def _rows_by_place(volumes: Volumes) -> np.ndarray:
    rows = np.zeros(volumes.starts[-1], int)
    rows[volumes.places] = np.arange(len(volumes))
    return rows


def keep_in_step(cache: Cache) -> None:
    """The caller holds the cache's lock."""
    assert cache.path
    wanted, file = shelves(cache), through_link(cache.path)
    missing = [shelf for shelf in wanted if not shelf.index.exists()]
    with progress("Building the shortlist", sum(len(shelf.rows) for shelf in missing)) as advance:
        for shelf in missing:
            index, mean, grams = _build(cache.clips, shelf.rows, advance)
            with atomic(shelf.index) as scratch, scratch.open("wb") as stream:
                faiss = need("faiss", "search")
                faiss.write_index(index, faiss.PyCallbackIOWriter(stream.write))
                np.save(stream, mean)
                np.save(stream, grams)
    for other in set(file.parent.glob(f".{glob.escape(file.name)}.{'?' * 16}.faiss")) - {each.index for each in wanted}:
        other.unlink()


def _build(stored: Clips, rows: np.ndarray, advance: Advance) -> tuple[Any, np.ndarray, np.ndarray]:
    faiss, clips, frames, random = need("faiss", "search"), len(rows), stored.times.shape[1], np.random.default_rng(0)
    usual = 0 if stored.hubness is None else stored.hubness[rows].mean()

    def with_hubness(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[C*T,D]. Its hubness is two more numbers of a frame, which a query's own two take off the inner product."""
        if stored.hubness is not None:
            hubness = (stored.hubness[rows] - usual)[..., None] / 2 / HUB_WEIGHT
            vectors = np.concatenate([vectors, hubness, hubness], -1)
        return vectors.reshape(-1, vectors.shape[-1])

    chosen = np.sort(random.permutation(rows)[:TRAINING_CLIPS])
    sample = with_hubness(stored.embeddings[chosen].astype(np.float32), chosen)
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
    for start in range(0, clips, size):
        some = stored.embeddings[rows[start : start + size]].astype(np.float32)
        codes.add((with_hubness(some, rows[start : start + size]) - mean) @ for_frames)
        grams[start : start + size] = np.rint(GRAM_STEPS * (some @ some.mT))
        advance(len(some))
    transform = faiss.LinearTransform(width, width, False)
    faiss.copy_array_to_vector(for_queries.T.ravel(), transform.A)
    transform.is_trained = True
    return faiss.IndexPreTransform(transform, codes), mean, grams


class Shortlist:
    def __init__(self, path: Path) -> None:
        self.faiss = faiss = need("faiss", "search")
        with path.open("rb") as file:
            self.index = faiss.read_index(faiss.PyCallbackIOReader(file.read))
            self.mean, self.grams = np.load(file), np.load(file)

    def best_frames(self, query: np.ndarray, count: int, less_hubness: bool) -> tuple[np.ndarray, ...]:
        """The clips, places and rough scores of the frames that look best. Hubness counts from the shelf's mean."""
        query = np.pad(query, (0, len(self.mean) - len(query)), constant_values=-HUB_WEIGHT * less_hubness)
        self.faiss.omp_set_num_threads(1)  # for this thread, as each shelf has its own
        (scores,), (found,) = self.index.search(query[None], min(self.index.ntotal, count))
        return *np.divmod(found[found >= 0], self.grams.shape[1]), scores[found >= 0] + (self.mean * query).sum()
