"""MS-SL's recipe, on cached features: a batch is some whole videos with all their queries."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from ...cache.contents import Cache
from ...cache.tokens import with_tokens
from ...common.errors import UserError
from ...common.formats import Json
from ...common.threads import read_ahead
from ...dataset.loader import shuffled_batches
from ...model.losses import retrieval_losses
from ...model.ms_sl import MSSL, Packed, best_windows, window_norms, window_weights
from ..plan import SMALL_VIDEOS
from ..recipe import Setup
from .features import FeatureRecipe

CLIP_NCE, FRAME_NCE = 0.02, 0.04


class MSSLRecipe(FeatureRecipe):
    name, parts, betas = "ms-sl", (MSSL.Settings,), (0.9, 0.999)
    defaults: ClassVar[Json] = {
        "epochs": 100,
        "patience": 10,
        "batch_size": 128,
        "lr": 2.5e-4,
        "warmup": 0.01,
        "decay": "linear",
    }
    method: MSSL

    def __init__(self, setup: Setup) -> None:
        train, val = (with_tokens(cache, str(setup.runtime.device)) for cache in (setup.trains[0], setup.val))
        assert train.tokens
        super().__init__(replace(setup, trains=[train], val=val, method=MSSL), train.tokens.features.shape[1])
        self.tokens, self.queries_of = train.tokens, pd.Series(train.queries.video).groupby(train.queries.video).indices
        if len(self.queries_of) < 2:
            raise UserError(f"{train.path} has under two videos with a query. Add some.")
        self.steps_an_epoch = len(self._batches(epoch=1))

    @classmethod
    def is_default_for(cls, data: Cache) -> bool:
        return data.events is None

    @classmethod
    def for_small_collections(cls, videos: int, frames: int) -> Json:
        """The paper's batch would leave too few steps before patience runs out."""
        return {"batch_size": max(8, min(128, videos * 128 // SMALL_VIDEOS))}

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        model, send = self.method.train(), self.runtime.send
        pool = model.settings.hard_pool if epoch > model.settings.hard_after else None
        for videos, tokens, query_video in read_ahead(self._load, self._batches(epoch)[skip:], ahead=1):
            with self.runtime.autocast():
                queries, views = model.embed_tokens(list(map(send, tokens))), model.views(list(map(send, videos)))
            yield torch.stack(list(loss_terms(model, queries, *views, send(query_video), pool).values())).sum()

    def _load(self, videos: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
        queries = [self.queries_of[video] for video in videos]
        tokens = list(map(self.tokens.of_query, np.concatenate(queries)))
        query_video = np.repeat(np.arange(len(videos)), list(map(len, queries)))
        return list(map(self.train.clips.features, videos)), tokens, query_video

    def _batches(self, epoch: int) -> list[np.ndarray]:
        how, videos = self.training, np.unique(self.train.queries.video)
        return [videos[rows] for rows in shuffled_batches(len(videos), how.batch_size, how.seed, epoch, how.drop_last)]


def loss_terms(
    model: MSSL, queries: Tensor, bins: Tensor, frames: Packed, query_video: Tensor, pool: int | None
) -> dict[str, Tensor]:
    """Negatives are drawn from the `pool` hardest, or from all if that is None."""
    rows, videos = torch.arange(len(queries), device=bins.device), torch.arange(len(bins), device=bins.device)
    weights, norms, dots = window_weights(bins.device), window_norms(bins), bins @ queries.T  # [V,BINS,Q]
    key = best_windows(weights @ dots.detach() / norms.detach()[..., None])
    clip_scores = ((weights[key] * dots.mT).sum(2) / norms.gather(1, key) / queries.norm(dim=1)).T  # [Q,V]
    own = query_video[:, None] == videos

    key_clips = ((weights[key[query_video, rows]][:, None] * own[..., None]).flatten(1)) @ bins.flatten(0, 1)
    visible = query_video[:, None] == frames.places[0]
    attention = (key_clips @ model.key.weight @ frames.rows.T).masked_fill(~visible, -torch.inf).softmax(1)
    attended = model.value(attention @ frames.rows)
    frame_dots, frame_scores = queries @ attended.T, F.normalize(queries) @ F.normalize(attended).T  # [Q,Q]
    same = rows[:, None] == rows

    def hinge(scores: Tensor, right: Tensor, pool: int | None) -> Tensor:
        positives = (scores * right).sum(1) / right.sum(1)
        return F.relu(model.settings.margin + _negatives(scores, right, pool) - positives).mean()

    both_ways = torch.cat([frame_dots, frame_dots.T], 1).logsumexp(1)
    return {
        # Before normalising, no window's product beats its best bin's.
        "clip_nce": CLIP_NCE * torch.add(*retrieval_losses(dots.amax(1).T, query_video)),
        "clip_triplet": hinge(clip_scores, own, pool) + hinge(clip_scores.T, own.T, pool and 1),
        "frame_nce": FRAME_NCE * (both_ways - frame_dots.diagonal()).mean(),
        "frame_triplet": hinge(frame_scores, same, pool) + hinge(frame_scores.T, same, pool),
    }


def _negatives(scores: Tensor, right: Tensor, pool: int | None) -> Tensor:
    """One wrong score of each row, at random."""
    eligible = ~right
    if pool:
        hardest = scores.detach().masked_fill(right, -torch.inf).topk(min(pool, scores.shape[1])).indices
        eligible &= torch.zeros_like(right).scatter_(1, hardest, True)
    return scores.gather(1, (torch.rand_like(scores) + eligible).argmax(1, keepdim=True))[:, 0]
