"""Analyses that rank single frames."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ..cache.contents import Cache
from ..common.errors import UserError
from ..common.formats import Json
from .gallery import Gallery, as_gallery
from .metrics import TIE, inside, recalls

WITHIN_VIDEO_KS = (1, 5)
SCORES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Curves:
    """One video's frames, scored by its own queries."""

    rows: np.ndarray  # [Q] of the cache's queries
    clips: slice
    scores: np.ndarray  # [Q,C*T]


def own_curves(gallery: Gallery) -> Iterator[Curves]:
    video, clip_video = gallery.cache.queries.video, gallery.cache.clips.video
    for block in gallery.blocks():
        held = block.holds(video)
        scores = gallery.frame_scores(block, gallery.queries[held]).cpu().numpy()
        scores = scores.reshape(len(held), *block.frames.shape[:2])
        for each in np.unique(video[held]):
            start, stop = np.searchsorted(clip_video[block.clips], [each, each + 1]).tolist()
            mine = video[held] == each
            clips = slice(block.clips.start + start, block.clips.start + stop)
            yield Curves(held[mine], clips, scores[mine, start:stop].reshape(mine.sum(), -1))


def frames_reaching(gallery: Gallery, bars: np.ndarray) -> np.ndarray:
    """For each query, how many frames of other videos score at least its bar."""
    video = torch.tensor(gallery.cache.queries.video, device=gallery.device)
    bar = torch.tensor(bars - TIE, dtype=torch.float32, device=gallery.device)
    counts = torch.zeros_like(video)
    for block in gallery.blocks():
        size = max(1, SCORES_AT_ONCE // block.frames[..., 0].numel())
        for start in range(0, len(video), size):
            rows = slice(start, start + size)
            scores = gallery.frame_scores(block, gallery.queries[rows])
            reaching = scores.ge_(bar[rows, None]).unflatten(1, block.frames.shape[:2]).sum(2)
            counts[rows] += (reaching * (block.clip_video + block.videos.start != video[rows, None])).sum(1).long()
    return counts.cpu().numpy()


def grounding_ranks(gallery: Gallery) -> tuple[np.ndarray, np.ndarray]:
    """The rank of each query's first right frame: over the corpus, and within its video."""
    queries, times = gallery.cache.queries, gallery.cache.clips.times
    best_right, within = np.empty((2, len(queries.video)))
    for curves in own_curves(gallery):
        right = inside(times[curves.clips].ravel(), queries.windows[curves.rows])
        best = best_right[curves.rows] = np.where(right, curves.scores, -np.inf).max(1)
        rivals = (~right & (curves.scores >= best[:, None] - TIE)).sum(1)
        within[curves.rows] = np.where(right.any(1), 1 + rivals, np.inf)
    return within + frames_reaching(gallery, best_right), within


def grounding(source: Cache | Gallery) -> Json:
    """A frame is right when it is in the query's video and inside any of its windows."""
    gallery = as_gallery(source)
    timed = timed_queries(gallery.cache)
    corpus, within = (ranks[timed] for ranks in grounding_ranks(gallery))
    return {
        "corpus": recalls(corpus),
        "within_video": recalls(within, WITHIN_VIDEO_KS),
        "ceiling": 100 * float(np.isfinite(within).mean()),
        "videos": len(gallery.cache.videos),
        "queries": int(timed.sum()),
        "queries_without_moment": int((~timed).sum()),
    }


def timed_queries(cache: Cache) -> np.ndarray:
    if not cache.queries.timed.any():
        raise UserError(f"No query in {cache.path} has a moment. Give the annotations start and end times.")
    return cache.queries.timed
