"""Retrieval: where does each query's own video rank?"""

from collections.abc import Sequence

import numpy as np
import torch

from ..cache.contents import Cache
from ..common.formats import Json
from ..model.spec import Scoring
from .gallery import Gallery, as_gallery
from .metrics import RETRIEVAL_KS, TIE, retrieval_metrics


def retrieval(source: Cache | Gallery) -> Json:
    gallery = as_gallery(source)
    (ranks,) = video_ranks(gallery, [gallery.scoring])
    videos = len(gallery.cache.videos)
    trivial = [f"R@{k}" for k in RETRIEVAL_KS if k >= videos]
    return retrieval_metrics(ranks) | {"videos": videos, "queries": len(ranks), "trivial": trivial}


def video_ranks(gallery: Gallery, scorings: Sequence[Scoring]) -> np.ndarray:
    """[S,Q]. One pass finds each query's own score, and a second counts the videos that reach it."""
    video = gallery.cache.queries.video
    own = gallery.queries.new_empty(len(scorings), len(video))
    for block in gallery.blocks():
        rows = block.holds(video)
        scores = gallery.video_scores(block, gallery.queries[rows], scorings)
        own[:, rows] = scores[:, np.arange(len(rows)), video[rows] - block.videos.start]

    ranks = torch.ones_like(own, dtype=torch.int64)
    for block in gallery.blocks():
        rows = block.holds(video)
        rivals = gallery.video_scores(block, gallery.queries, scorings) >= own[..., None] - TIE
        rivals[:, rows, video[rows] - block.videos.start] = False
        ranks += rivals.sum(-1)
    return ranks.cpu().numpy()
