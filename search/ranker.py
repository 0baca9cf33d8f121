"""A query's best clips. Those that no shortlist covers are all scored: from memory, or from disk if they are many."""

from dataclasses import replace
from functools import cached_property
from itertools import chain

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
NEAR_TIES = 64  # clips beyond those asked for, whose order float16 may have upset
FEW_FRAMES = 1 << 14  # reading so many is quicker than asking the shortlists


class Ranker:
    """A query that is not `worded` is a picture's. It goes by the best frame's plain cosine."""

    def __init__(self, cache: Cache, earlier: Ranker | None = None) -> None:
        self.cache, self.scorer = cache, cache_scorer(cache, cache.scoring)
        hubness, self.frames = cache.clips.hubness, cache.clips.times.shape[1]
        # Less its mean, which changes no rank, and keeps scores near the cosines.
        self.hubs = None if hubness is None else hubness - hubness.mean()
        self.candidates = Candidates(cache, self.hubs, earlier.candidates.shortlists if earlier else {})
        unlisted = ~self.candidates.listed
        self.held = unlisted & (not is_large(int(unlisted.sum()) * self.frames))

    def best(
        self, query: Tensor, count: int, within: np.ndarray | None = None, worded: bool = True
    ) -> tuple[list[int], list[float]]:
        """Rows of the cache's clips, and their scores. `within` [C] says which may be among them."""
        within, scorer = np.ones_like(self.held) if within is None else within, self.scorer if worded else BestFrame()
        read, listed, hubs = within & ~self.held, self.candidates.listed, self.hubs if worded else None
        # A shortlist knows single frames, so it can stand in only for scores that go by the best of those.
        if isinstance(scorer, BestFrame | Affinity) and (read & listed).sum() * self.frames > FEW_FRAMES:
            read = (read & ~listed) | self.candidates.pick(query, scorer, worded, count, within)
        held, blocks = np.flatnonzero(self.held), list[Stored]()
        if len(held) and isinstance(scorer, BestFrame) and self.cache.library:
            rough = torch.mv(self._as_stored.flatten(0, 1), query.half()).view(len(held), -1).float().numpy()
            rough = np.where(within[held], (rough if hubs is None else rough - hubs[held]).max(1), -np.inf)
            read[held[np.argsort(-rough)[: 2 * count + NEAR_TIES]]], held = True, held[:0]
        elif len(held):
            blocks.append(self._in_full)
        rows, size = np.flatnonzero(read), max(1, FRAMES_AT_ONCE // self.frames)
        every = chain(blocks, (self._stored(rows[start : start + size]) for start in range(0, len(rows), size)))
        scores = [
            clip_scores(query[None], each if worded else replace(each, hubs={}), [scorer])[0, 0] for each in every
        ]
        rows = np.concatenate([held, rows])
        scores, rows = refuse_unless_finite(torch.cat(scores), self.cache.path)[within[rows]], rows[within[rows]]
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

    @cached_property
    def _as_stored(self) -> Tensor:
        """The held clips in float16, which is scanned five times as fast."""
        held = torch.from_numpy(self.cache.clips.embeddings[_as_slice(np.flatnonzero(self.held))])
        refuse_unless_finite(held.amax().float(), self.cache.path)
        return held

    @cached_property
    def _in_full(self) -> Stored:
        return self._stored(np.flatnonzero(self.held))

    def _stored(self, rows: np.ndarray | slice) -> Stored:
        rows = _as_slice(rows) if isinstance(rows, np.ndarray) else rows
        clips = self.cache.clips
        frames, tokens = torch.from_numpy(clips.embeddings[rows]).float(), None
        if self.cache.scoring.pooling == "contextualizer":
            tokens = F.normalize(torch.from_numpy(clips.video_tokens[rows]).float(), dim=-1)
        hubs = {} if self.hubs is None else {FRAMES: torch.from_numpy(self.hubs[rows])[..., None]}
        return Stored(F.normalize(frames, dim=-1, out=frames), clips.lengths(rows), tokens, hubs=hubs)


def _as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """If they follow each other. HDF5 reads a slice much faster."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
