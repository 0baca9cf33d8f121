"""A query's best clips. Those that no shortlist covers are all scored: from memory, or from disk if they are many."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..cache.contents import Cache
from ..cache.scorer import cache_scorer
from ..model.matching import FRAMES, Stored
from ..model.scorers import Affinity, BestFrame
from ..model.scores import clip_scores, frame_curves, refuse_unless_finite
from .candidates import Candidates
from .shortlist import is_large

FRAMES_AT_ONCE = 1 << 12
FEW_FRAMES = 1 << 14  # reading so many is quicker than asking the shortlists


class Ranker:
    """A query that is not `worded` is a picture's. It goes by the best frame's plain cosine."""

    def __init__(self, cache: Cache, earlier: "Ranker | None" = None) -> None:
        self.cache, self.scorer = cache, cache_scorer(cache, cache.scoring)
        hubness, self.frames = cache.clips.hubness, cache.clips.times.shape[1]
        # Less its mean, which changes no rank, and keeps scores near the cosines.
        self.hubs = None if hubness is None else hubness - hubness.mean()
        self.candidates = Candidates(cache, earlier.candidates.shortlists if earlier else {})
        unlisted = ~self.candidates.listed
        self.held = unlisted & (not is_large(int(unlisted.sum()) * self.frames))
        self.in_memory = [self._stored(np.flatnonzero(self.held))] if self.held.any() else []

    def best(
        self, query: Tensor, count: int, within: np.ndarray | None = None, worded: bool = True
    ) -> tuple[list[int], list[float]]:
        """Rows of the cache's clips, and their scores. `within` [C] says which may be among them."""
        within, scorer = np.ones_like(self.held) if within is None else within, self.scorer if worded else BestFrame()
        read, listed = within & ~self.held, self.candidates.listed
        # A shortlist knows single frames, so it can stand in only for scores that go by the best of those.
        if isinstance(scorer, BestFrame | Affinity) and (read & listed).sum() * self.frames > FEW_FRAMES:
            read = (read & ~listed) | self.candidates.pick(query, scorer, self.hubs if worded else None, count, within)
        rows = np.concatenate([np.flatnonzero(self.held), np.flatnonzero(read)])
        blocks = (block if worded else replace(block, hubs={}) for block in self._blocks(np.flatnonzero(read)))
        scores = torch.cat([clip_scores(query[None], block, [scorer])[0, 0] for block in blocks])
        scores, rows = refuse_unless_finite(scores, self.cache.path)[within[rows]], rows[within[rows]]
        scores, order = scores.topk(min(count, len(scores)))
        return rows[order.numpy()].tolist(), scores.tolist()

    def curves(self, query: Tensor, rows: slice, worded: bool = True) -> Tensor:
        """[C,T]"""
        size, curves = max(1, FRAMES_AT_ONCE // self.frames), []
        for start in range(rows.start, rows.stop, size):
            block = self._stored(slice(start, min(start + size, rows.stop)))
            block, scorer = (block, self.scorer) if worded else (replace(block, hubs={}), BestFrame())
            curves.append(frame_curves(query[None], block, scorer)[..., 0])
        return torch.cat(curves)

    def _blocks(self, rows: np.ndarray) -> Iterator[Stored]:
        yield from self.in_memory
        size = max(1, FRAMES_AT_ONCE // self.frames)
        yield from (self._stored(rows[start : start + size]) for start in range(0, len(rows), size))

    def _stored(self, rows: np.ndarray | slice) -> Stored:
        if isinstance(rows, np.ndarray) and rows[-1] - rows[0] == len(rows) - 1:  # HDF5 reads a slice much faster
            rows = slice(int(rows[0]), int(rows[-1]) + 1)
        clips = self.cache.clips
        frames, tokens = torch.from_numpy(clips.embeddings[rows]).float(), None
        if self.cache.scoring.pooling == "contextualizer":
            tokens = F.normalize(torch.from_numpy(clips.video_tokens[rows]).float(), dim=-1)
        hubs = {} if self.hubs is None else {FRAMES: torch.from_numpy(self.hubs[rows])[..., None]}
        return Stored(F.normalize(frames, dim=-1, out=frames), clips.lengths(rows), tokens, hubs=hubs)
