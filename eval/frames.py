"""Analyses that rank single frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..cache.contents import Cache
from ..common.errors import UserError
from ..model.device import kind_of
from .gallery import Gallery, Scored, as_gallery
from .metrics import inside, recalls
from .ranks import first_right, reaching
from .tables import Result, grounding_table, purity_table

WITHIN_VIDEO_KS = (1, 5)
SCORES_AT_ONCE = {"cpu": 1 << 20, "gpu": 1 << 26}


@dataclass(frozen=True)
class Curves:
    """One video's frames, scored by some queries."""

    rows: np.ndarray  # [Q] places among the pairs that were asked for
    scores: np.ndarray  # [Q,frames]
    times: np.ndarray  # [frames], ascending
    span: tuple[float, float]
    moments: tuple[np.ndarray, np.ndarray] | None = None  # the scorer's own: spans [W,2] and scores [Q,W]


def own_curves(gallery: Gallery) -> Iterator[Curves]:
    """Each video's, by its own queries. `rows` are those of the cache's queries."""
    gallery.refuse_secret()
    return curves_of(gallery, np.arange(len(gallery.queries)), gallery.cache.queries.video)


def curves_of(gallery: Gallery, query: np.ndarray, video: np.ndarray) -> Iterator[Curves]:
    """For pairs of a query and a video, a video at a time."""
    clips, by_video = gallery.cache.clips, np.argsort(video, kind="stable")
    edges = np.searchsorted(video[by_video], np.arange(len(gallery.cache.videos) + 1))
    for block in gallery.blocks(video):
        held = by_video[edges[block.videos.start] : edges[block.videos.stop]]
        asked, place = np.unique(query[held], return_inverse=True)
        scores = gallery.frame_scores(block, asked).permute(2, 0, 1).cpu().numpy()
        for each in np.unique(video[held]).tolist():
            mine, rows = slice(*(edges[each : each + 2] - edges[block.videos.start])), clips.of_video(each)
            order, times = clips.in_order(rows)
            curves = scores[place[mine], rows.start - block.clips.start : rows.stop - block.clips.start]
            moments = gallery.own_moments(block, rows.start, query[held[mine]])
            yield Curves(held[mine], curves.reshape(len(curves), -1)[:, order], times, clips.span(rows), moments)


def over_rivals(gallery: Gallery, reduce: Callable[[Tensor, slice], Tensor], combine: Callable, start: float) -> Tensor:
    """For each query, fold the frame scores of all other videos into one number.

    `reduce` turns some queries' scores [C,T,Q] into [C,Q]. `combine` is torch.sum or torch.amax, and `start` its zero.
    """
    video = torch.tensor(gallery.cache.queries.video, device=gallery.device)
    folded = torch.full(video.shape, start, dtype=torch.float64, device=gallery.device)
    for block in gallery.blocks():
        size = max(1, SCORES_AT_ONCE[kind_of(gallery.device)] // block.stored.frames[..., 0].numel())
        for first in range(0, len(video), size):
            rows = slice(first, first + size)
            scores = gallery.frame_scores(block, rows)
            own = block.clip_video + block.videos.start == video[rows, None]
            folded[rows] = combine(
                torch.column_stack([folded[rows], reduce(scores, rows).T.masked_fill(own, start)]), 1
            )
    return folded.cpu()


def purity(source: Scored) -> Result:
    """For each k, the percentage of queries whose k best frames of the corpus all belong to their video."""
    gallery = as_gallery(source)
    rival = over_rivals(gallery, lambda scores, rows: scores.amax(1), torch.amax, -torch.inf)
    ahead = np.zeros(len(rival))
    for curves in own_curves(gallery):
        ahead[curves.rows] = (~reaching(rival[curves.rows, None], torch.from_numpy(curves.scores))).sum(1)
    ks = range(1, gallery.cache.clips.times.shape[1] + 1)
    result = {"purity": {str(k): 100 * float(np.mean(ahead >= k)) for k in ks}, "queries": len(ahead)}
    return Result(result, purity_table(result))


def grounding_ranks(gallery: Gallery) -> tuple[np.ndarray, np.ndarray]:
    """The rank of each query's first right frame: over the corpus, and within its video."""
    queries = gallery.cache.queries
    best_right, within = np.empty((2, len(queries.video)))
    for curves in own_curves(gallery):
        right = inside(curves.times, curves.span[1], queries.windows[curves.rows])
        best_right[curves.rows], within[curves.rows] = first_right(*map(torch.from_numpy, (curves.scores, right)))
    bar = torch.tensor(best_right, dtype=torch.float32, device=gallery.device)
    rivals = over_rivals(
        gallery, lambda scores, rows: reaching(scores, bar[rows]).sum(1, dtype=torch.int16), torch.sum, 0
    )
    return within + rivals.numpy(), within


def grounding(source: Scored) -> Result:
    """A frame is right when it is in the query's video and inside any of its windows."""
    gallery = as_gallery(source)
    timed = timed_queries(gallery.cache)
    corpus, within = (ranks[timed] for ranks in grounding_ranks(gallery))
    result = {
        "corpus": recalls(corpus),
        "within_video": recalls(within, WITHIN_VIDEO_KS),
        "ceiling": 100 * float(np.isfinite(within).mean()),
        "videos": len(gallery.cache.videos),
        "queries": int(timed.sum()),
        "queries_without_moment": int((~timed).sum()),
    }
    return Result(result, grounding_table(result))


def timed_queries(cache: Cache) -> np.ndarray:
    if not cache.queries.timed.any():
        raise UserError(f"No query in {cache.path} has a moment. Give the annotations start and end times.")
    return cache.queries.timed
