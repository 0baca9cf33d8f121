"""Batches of clips with all their queries, and the retrieval loss of one."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from ..common.console import say
from ..common.errors import UserError
from ..dataset.loader import shuffled_batches
from ..model.losses import Embedded, ita_loss
from ..model.matching import Stored
from ..model.method import Method, through_frames, through_queries
from ..model.own_method import scorer_for
from ..model.scores import clip_scores
from ..model.spec import Scoring
from .recipe import Setup


class Pairs:
    """A training split. Of clips it takes their videos [C], spans [C,2] and lengths [C]; of queries, theirs."""

    def __init__(
        self, setup: Setup, clips: tuple[np.ndarray, ...], query_video: np.ndarray, windows: np.ndarray
    ) -> None:
        (video, spans, self.lengths), self.windows, self.setup = clips, windows, setup
        self.queries_of = queries_by_clip(video, spans, query_video, windows)
        self.clips = np.flatnonzero(list(map(len, self.queries_of)))
        if len(self.clips) < 2:
            raise UserError(f"{setup.plan.dataset} has under two training clips with a query. Add some.")

    def batches(self, epoch: int) -> list[np.ndarray]:
        how = self.setup.plan.training
        return [
            self.clips[rows]
            for rows in shuffled_batches(len(self.clips), how.batch_size, how.seed, epoch, how.drop_last)
        ]

    def queries(self, clips: np.ndarray) -> np.ndarray:
        return np.concatenate([self.queries_of[clip] for clip in clips])

    def loss(
        self,
        clips: np.ndarray,
        queries: Tensor,
        frames: Tensor,
        times: Tensor,
        method: Method | None,
        scoring: Scoring,
        scale: float,
    ) -> Tensor:
        """Of the backbone's embeddings of these clips, and of their `queries`."""
        send, per_clip, rows = self.setup.runtime.send, [self.queries_of[clip] for clip in clips], self.queries(clips)
        query_clip = np.repeat(np.arange(len(clips)), list(map(len, per_clip)))
        if method is not None:
            method.train()
        queries = through_queries(method, queries)
        frames = F.normalize(through_frames(method, frames, self.lengths[clips]), dim=-1)
        logits = clip_scores(queries, Stored(frames, self.lengths[clips]), [scorer_for(scoring, method)])[0] * scale
        if len(set(rows)) < len(rows):  # a moment that two clips hold is no negative for either
            holds = np.stack([np.isin(rows, own) for own in per_clip], axis=1)
            holds[range(len(rows)), query_clip] = False
            logits = logits.masked_fill(send(holds), -torch.inf)
        loss = self.setup.loss or (ita_loss if method is None else method.loss)
        return loss(Embedded(queries, frames, send(query_clip), times, send(self.windows[rows]), logits, scale))


def queries_by_clip(
    video: np.ndarray, spans: np.ndarray, query_video: np.ndarray, windows: np.ndarray
) -> list[np.ndarray]:
    """A video's only clip has all its queries. Of several, each has those whose moment it holds a fair part of."""
    of_video, queries, untimed = pd.Series(query_video).groupby(query_video).indices, [], 0
    for each, clips in sorted(pd.Series(video).groupby(video).indices.items()):
        rows = np.asarray(of_video.get(each, []), int)
        if len(clips) == 1:
            queries.append(rows)
            continue
        starts, ends = np.moveaxis(windows[rows, None], -1, 0)
        overlap = np.nansum((np.minimum(ends, spans[clips, 1:]) - np.maximum(starts, spans[clips, :1])).clip(0), -1)
        most = overlap.max(1, keepdims=True, initial=0)
        queries += [rows[held] for held in ((overlap > 0) & (overlap >= most / 2)).T]
        untimed += int((most == 0).sum())
    if untimed:
        say(f"{untimed:,} training queries have no moment to place them in a clip, and are left out.")
    return queries
