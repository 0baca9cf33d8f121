"""A query's best clips: exactly from memory, from a shortlist, or exactly from disk while there is none."""

import contextlib

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..cache.contents import ALL, Cache
from ..cache.scorer import cache_scorer
from ..common.errors import UserError
from ..common.files import exclusive
from ..model.matching import FRAMES, Match, Stored
from ..model.scorers import Affinity, BestFrame
from ..model.scores import clip_scores, frame_curves, refuse_unless_finite
from .shortlist import (
    BEST_FRAME_BUDGET,
    WEIGHTED_BUDGET,
    Shortlist,
    index_path,
    keep_in_step,
    needs_shortlist,
    relative_hubness,
)

FRAMES_AT_ONCE = 1 << 12


class Ranker:
    def __init__(self, cache: Cache) -> None:
        self.cache, self.scorer = cache, cache_scorer(cache, cache.scoring)
        self.hubs = relative_hubness(cache)
        self.in_memory = self.shortlist = None
        if not needs_shortlist(cache):
            self.in_memory = self._stored(ALL)
            return
        if cache.path and not index_path(cache).exists():
            # Not while indexing runs, in a read-only folder, or without faiss.
            with contextlib.suppress(UserError, OSError), exclusive(cache.path, patience=0):
                keep_in_step(cache)
        with contextlib.suppress(UserError, OSError):
            self.shortlist = Shortlist(cache)

    def best(self, query: Tensor, count: int) -> tuple[list[int], list[float]]:
        """Rows of the cache's clips, and their scores."""
        rows, size = self._candidates(query, count), max(1, FRAMES_AT_ONCE // self.cache.clips.times.shape[1])
        if self.in_memory:
            blocks = [self.in_memory]
        elif len(rows) < len(self.cache.clips.video):
            blocks = (self._stored(rows[start : start + size]) for start in range(0, len(rows), size))
        else:
            blocks = (self._stored(slice(start, start + size)) for start in range(0, len(rows), size))
        scores = torch.cat([clip_scores(query[None], block, [self.scorer])[0, 0] for block in blocks])
        scores, order = refuse_unless_finite(scores, self.cache.path).topk(min(count, len(scores)))
        return rows[order.numpy()].tolist(), scores.tolist()

    def curves(self, query: Tensor, rows: slice) -> Tensor:
        """[C,T]"""
        return frame_curves(query[None], self._stored(rows), self.scorer)[..., 0]

    def _candidates(self, query: Tensor, count: int) -> np.ndarray:
        """The shortlist knows single frames, so it can stand in only for scores that go by the best of those."""
        if not (self.shortlist and isinstance(self.scorer, BestFrame | Affinity)):
            return np.arange(len(self.cache.clips.video))
        top_k = self.scorer.top_k if isinstance(self.scorer, Affinity) else 1
        wanted, frames = BEST_FRAME_BUDGET if top_k == 1 else WEIGHTED_BUDGET
        clips, places, scores, grams = self.shortlist.rough_frames(query.numpy(), max(frames, 32 * count), top_k)
        hubs = torch.from_numpy(0 * scores if self.hubs is None else self.hubs[clips[:, None], places])[..., None]
        rough = Match(query[None], Stored(torch.empty(*scores.shape, 0), hubs={FRAMES: hubs}))
        rough.cosines, rough.stored.gram = torch.from_numpy(scores)[..., None] + hubs, torch.from_numpy(grams)
        return np.sort(
            clips[self.scorer.score(rough)[:, 0].topk(min(max(wanted, 4 * count), len(clips))).indices.numpy()]
        )

    def _stored(self, rows: np.ndarray | slice) -> Stored:
        clips = self.cache.clips
        frames, tokens = torch.from_numpy(clips.embeddings[rows]).float(), None
        if self.cache.scoring.pooling == "contextualizer":
            tokens = F.normalize(torch.from_numpy(clips.video_tokens[rows]).float(), dim=-1)
        hubs = {} if self.hubs is None else {FRAMES: torch.from_numpy(self.hubs[rows])[..., None]}
        return Stored(F.normalize(frames, dim=-1, out=frames), clips.lengths(rows), tokens, hubs=hubs)
