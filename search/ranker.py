"""A query's best clips: exactly from memory, from a shortlist, or exactly from disk while there is none."""

import contextlib
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..cache.contents import Cache
from ..common.errors import UserError
from ..common.files import exclusive
from ..model.scores import best_frames, clip_scores, pool_frames
from .shortlist import Shortlist, index_path, keep_in_step, needs_shortlist

CANDIDATES, CANDIDATES_A_RESULT = 256, 4
FRAMES_AT_ONCE = 1 << 12


class Ranker:
    def __init__(self, cache: Cache) -> None:
        self.cache, self.scoring = cache, cache.scoring
        self.in_memory = self.shortlist = None
        if not needs_shortlist(cache):
            frames = F.normalize(torch.from_numpy(cache.clips.embeddings[:]).float(), dim=-1)
            self.in_memory = frames, frames @ frames.mT
            return
        if cache.path and not index_path(cache).exists():
            # Not while indexing runs, in a read-only folder, or without faiss.
            with contextlib.suppress(UserError, OSError), exclusive(cache.path):
                keep_in_step(cache)
        with contextlib.suppress(UserError, RuntimeError):
            self.shortlist = Shortlist(cache)

    def best(self, query: Tensor, count: int) -> tuple[list[int], list[float]]:
        """Rows of the cache's clips, and their scores."""
        embeddings, rows = self.cache.clips.embeddings, np.arange(len(self.cache.clips.video))
        if self.in_memory:
            frames, gram = self.in_memory
            similarity = (frames.flatten(0, 1) @ query).view(len(frames), -1, 1)
            scores = pool_frames(similarity, gram, partial(best_frames, similarity, self.scoring.top_k), self.scoring)[
                :, 0
            ]
        elif self.shortlist:
            rows = self.shortlist.candidates(query.numpy(), max(CANDIDATES, CANDIDATES_A_RESULT * count))
            scores = self._score(query, np.stack([embeddings[row] for row in rows]))
        else:
            size = max(1, FRAMES_AT_ONCE // embeddings.shape[1])
            scores = torch.cat([self._score(query, embeddings[start : start + size]) for start in rows[::size]])
        scores, order = scores.topk(min(count, len(scores)))
        return rows[order.numpy()].tolist(), scores.tolist()

    def _score(self, query: Tensor, frames: np.ndarray) -> Tensor:
        return clip_scores(query[None], torch.from_numpy(frames), [self.scoring])[0, 0]
