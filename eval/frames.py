"""Analyses that rank single frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..cache.contents import Cache
from ..common.errors import UserError
from ..common.formats import Json
from .gallery import Gallery, Scored, as_gallery
from .metrics import TIE, inside, recalls

WITHIN_VIDEO_KS = (1, 5)
SCORES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 26}


@dataclass(frozen=True)
class Curves:
    """One video's frames, scored by its own queries."""

    rows: np.ndarray  # [Q] of the cache's queries
    scores: np.ndarray  # [Q,frames]
    times: np.ndarray  # [frames], ascending
    span: tuple[float, float]


def own_curves(gallery: Gallery) -> Iterator[Curves]:
    video = gallery.cache.queries.video
    for block in gallery.blocks():
        held = block.holds(video)
        scores = gallery.frame_scores(block, gallery.queries[held]).cpu().numpy()
        scores = scores.reshape(len(held), *block.frames.shape[:2])
        for each in np.unique(video[held]):
            mine, clips = video[held] == each, gallery.cache.clips.of_video(each)
            start, stop = clips.start - block.clips.start, clips.stop - block.clips.start
            order, times = gallery.cache.clips.in_order(clips)
            curves = scores[mine, start:stop].reshape(mine.sum(), -1)[:, order]
            yield Curves(held[mine], curves, times, gallery.cache.clips.span(clips))


def over_rivals(gallery: Gallery, reduce: Callable[[Tensor, slice], Tensor], combine: Callable, start: float) -> Tensor:
    """For each query, fold the frame scores of all other videos into one number.

    `reduce` turns some queries' scores [Q,C,T] into [Q,C]. `combine` is torch.sum or torch.amax, and `start` its zero.
    """
    video = torch.tensor(gallery.cache.queries.video, device=gallery.device)
    folded = torch.full(video.shape, start, dtype=torch.float64, device=gallery.device)
    for block in gallery.blocks():
        size = max(1, SCORES_AT_ONCE[gallery.device.type] // block.frames[..., 0].numel())
        for first in range(0, len(video), size):
            rows = slice(first, first + size)
            scores = gallery.frame_scores(block, gallery.queries[rows]).unflatten(1, block.frames.shape[:2])
            own = block.clip_video + block.videos.start == video[rows, None]
            folded[rows] = combine(torch.column_stack([folded[rows], reduce(scores, rows).masked_fill(own, start)]), 1)
    return folded.cpu()


def purity(source: Scored) -> Json:
    """For each k, the percentage of queries whose k best frames of the corpus all belong to their video."""
    gallery = as_gallery(source)
    rival = over_rivals(gallery, lambda scores, rows: scores.amax(2), torch.amax, -torch.inf).numpy()
    ahead = np.zeros(len(rival))
    for curves in own_curves(gallery):
        ahead[curves.rows] = (curves.scores - TIE > rival[curves.rows, None]).sum(1)
    ks = range(1, gallery.cache.clips.times.shape[1] + 1)
    return {"purity": {str(k): 100 * float(np.mean(ahead >= k)) for k in ks}, "queries": len(ahead)}


def grounding_ranks(gallery: Gallery) -> tuple[np.ndarray, np.ndarray]:
    """The rank of each query's first right frame: over the corpus, and within its video."""
    queries = gallery.cache.queries
    best_right, within = np.empty((2, len(queries.video)))
    for curves in own_curves(gallery):
        right = inside(curves.times, curves.span[1], queries.windows[curves.rows])
        best = best_right[curves.rows] = np.where(right, curves.scores, -np.inf).max(1)
        rivals = (~right & (curves.scores >= best[:, None] - TIE)).sum(1)
        within[curves.rows] = np.where(right.any(1), 1 + rivals, np.inf)
    bar = torch.tensor(best_right - TIE, dtype=torch.float32, device=gallery.device)
    reaching = over_rivals(gallery, lambda scores, rows: scores.ge_(bar[rows, None, None]).sum(2), torch.sum, 0)
    return within + reaching.numpy(), within


def grounding(source: Scored) -> Json:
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
