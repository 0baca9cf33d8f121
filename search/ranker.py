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
from ..model.scores import best_frames, clip_scores, pool_frames, refuse_unless_finite
from .shortlist import BEST_FRAME_BUDGET, WEIGHTED_BUDGET, Shortlist, index_path, keep_in_step, needs_shortlist

FRAMES_AT_ONCE = 1 << 12


class Ranker:
    def __init__(self, cache: Cache) -> None:
        self.cache, self.scoring = cache, cache.scoring
        self.in_memory = self.shortlist = None
        if cache.clips.padding is not None:  # only the exact scan leaves it out
            return
        if not needs_shortlist(cache):
            frames = torch.from_numpy(cache.clips.embeddings[:]).float()
            self.in_memory = F.normalize(frames, dim=-1, out=frames), frames @ frames.mT
            return
        if cache.path and not index_path(cache).exists():
            # Not while indexing runs, in a read-only folder, or without faiss.
            with contextlib.suppress(UserError, OSError), exclusive(cache.path, patience=0):
                keep_in_step(cache)
        with contextlib.suppress(UserError, OSError):
            self.shortlist = Shortlist(cache)

    def best(self, query: Tensor, count: int) -> tuple[list[int], list[float]]:
        """Rows of the cache's clips, and their scores."""
        embeddings, rows = self.cache.clips.embeddings, np.arange(len(self.cache.clips.video))
        if self.in_memory:
            frames, gram = self.in_memory
            scores = self._pool((frames.flatten(0, 1) @ query).view(len(frames), -1), gram)
        elif self.shortlist and self.scoring.pooling == "affinity" and self.scoring.threshold is None:
            wanted, frames = BEST_FRAME_BUDGET if self.scoring.top_k == 1 else WEIGHTED_BUDGET
            wanted, frames = max(wanted, 4 * count), max(frames, 32 * count)
            clips, *rough = self.shortlist.rough_frames(query.numpy(), frames, self.scoring.top_k)
            rows = np.sort(
                clips[self._pool(*map(torch.from_numpy, rough)).topk(min(wanted, len(clips))).indices.numpy()]
            )
            scores = torch.cat([self._score(query, some) for some in np.array_split(rows, -(-len(rows) // 64))])
        else:
            size = max(1, FRAMES_AT_ONCE // embeddings.shape[1])
            scores = torch.cat([self._score(query, slice(start, start + size)) for start in rows[::size]])
        refuse_unless_finite(scores, self.cache.path)
        scores, order = scores.topk(min(count, len(scores)))
        return rows[order.numpy()].tolist(), scores.tolist()

    def _pool(self, cosines: Tensor, grams: Tensor) -> Tensor:
        best = partial(best_frames, cosines[..., None], self.scoring.top_k)
        return pool_frames(cosines[..., None], grams, best, self.scoring)[:, 0]

    def _score(self, query: Tensor, rows: np.ndarray | slice) -> Tensor:
        frames, lengths = torch.from_numpy(self.cache.clips.embeddings[rows]), self.cache.clips.lengths(rows)
        return clip_scores(query[None], frames, [self.scoring], lengths)[0, 0]
