"""Ask a large cache's shortlists which clips are worth scoring exactly."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..cache.contents import Cache
from ..common.cores import usable_cores
from ..common.errors import UserError
from ..common.files import exclusive
from ..model.matching import FRAMES, Match, Stored
from ..model.scorers import Affinity, BestFrame
from .shortlist import GRAM_STEPS, Shelf, Shortlist, keep_in_step, originals, shelves

# Clips to score exactly, and frames to ask the shortlists for. A weighted score can come from several frames that
# are only fairly good, so it takes a longer look.
BEST_FRAME_BUDGET, WEIGHTED_BUDGET = (512, 4_000), (6144, 800_000)
UNEVENNESS = 3  # a shelf is asked for so many times its share of those frames


class Candidates:
    def __init__(self, cache: Cache, hubs: np.ndarray | None, loaded: dict[Path, Shortlist]) -> None:
        """Shortlists that are `loaded` already are not read again."""
        every, self.hubs, self.shortlists = shelves(cache), hubs, dict[Path, Shortlist]()
        if cache.path and not all(shelf.index.exists() for shelf in every):
            # Not while indexing runs, in a read-only folder, or without faiss.
            with contextlib.suppress(UserError, OSError), exclusive(cache.path, patience=0):
                keep_in_step(cache)
        for shelf in every:
            with contextlib.suppress(UserError, OSError):
                self.shortlists[shelf.index] = loaded.get(shelf.index) or Shortlist(shelf.index)
        self.shelves, self.originals = [shelf for shelf in every if shelf.index in self.shortlists], originals(cache)
        self.usual_hubness = {} if hubs is None else {shelf.index: hubs[shelf.rows].mean() for shelf in self.shelves}
        self.listed = self._with_copies(np.concatenate([[], *(shelf.rows for shelf in self.shelves)]).astype(int))

    def pick(
        self, query: Tensor, scorer: BestFrame | Affinity, worded: bool, count: int, within: np.ndarray
    ) -> np.ndarray:
        """[C]: which of the clips `within` may be among the best `count`. Hubness counts only for a `worded` query."""
        hubs, top_k = self.hubs if worded else None, scorer.top_k if isinstance(scorer, Affinity) else 1
        clips, frames = BEST_FRAME_BUDGET if top_k == 1 else WEIGHTED_BUDGET
        wanted = np.zeros_like(within)
        wanted[self.originals[within & self.listed]] = True
        share = UNEVENNESS * (frames := max(frames, 32 * count)) / max(1, wanted.sum())

        def ask(shelf: Shelf) -> tuple[np.ndarray, ...]:
            inside = wanted[shelf.rows]
            asked = math.ceil(min(frames / inside.mean(), share * len(inside)))
            clip, place, scores = self.shortlists[shelf.index].best_frames(query.numpy(), asked, hubs is not None)
            scores -= 0 if hubs is None else self.usual_hubness[shelf.index]
            return shelf.rows[clip[inside[clip]]], place[inside[clip]], scores[inside[clip]]

        with ThreadPoolExecutor(usable_cores()) as threads:
            answers = list(threads.map(ask, [shelf for shelf in self.shelves if wanted[shelf.rows].any()]))
        if not answers:
            return wanted
        rows, places, scores = map(np.concatenate, zip(*answers))
        rows, places, scores = _by_clip(rows, places, scores, frames, top_k)
        offsets = torch.from_numpy(0 * scores if hubs is None else hubs[rows[:, None], places])[..., None]
        rough = Match(query[None], Stored(torch.empty(*scores.shape, 0), hubs={FRAMES: offsets}))
        rough.cosines = torch.from_numpy(scores)[..., None] + offsets
        if top_k > 1:
            rough.stored.gram = torch.from_numpy(self._grams(rows, places))
        best = scorer.score(rough)[:, 0].topk(min(max(clips, 4 * count), len(rows))).indices.numpy()
        return self._with_copies(rows[best]) & within

    def _with_copies(self, rows: np.ndarray) -> np.ndarray:
        chosen = np.zeros(len(self.originals), bool)
        chosen[rows] = True
        return chosen[self.originals]

    def _grams(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """[C,k,k]: the cosines between these frames of each clip."""
        grams, found = np.empty((*places.shape, places.shape[1]), np.float32), np.full(len(self.originals), -1)
        found[rows] = np.arange(len(rows))
        for shelf in self.shelves:
            clips = np.flatnonzero(found[shelf.rows] >= 0)
            some = places[at := found[shelf.rows[clips]]]
            grams[at] = self.shortlists[shelf.index].grams[clips[:, None, None], some[:, :, None], some[:, None]]
        return grams / np.float32(GRAM_STEPS)


def _by_clip(rows: np.ndarray, places: np.ndarray, scores: np.ndarray, most: int, top_k: int) -> tuple[np.ndarray, ...]:
    """The clips [C] of the best frames, then the places [C,k] and scores [C,k] of their best k, or -1 for the rest."""
    order = np.argsort(-scores, kind="stable")[:most]
    clip, clips = pd.factorize(rows[order])
    rank = pd.Series(clip).groupby(clip).cumcount().to_numpy()
    kept = np.flatnonzero(rank < top_k)
    cosines, frames = np.full((len(clips), top_k), -1, np.float32), np.zeros((len(clips), top_k), int)
    cosines[clip[kept], rank[kept]], frames[clip[kept], rank[kept]] = scores[order[kept]], places[order[kept]]
    return clips, frames, cosines
