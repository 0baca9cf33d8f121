"""A cache's videos, scored a block at a time, so that memory does not grow with the gallery."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..cache.build import CacheOrPath
from ..common.errors import UserError
from ..common.settings import checked
from ..model.device import pick_device
from ..model.scores import TILE_FRAMES, clip_scores, refuse_unless_finite
from ..model.spec import Scoring
from .fitness import fit_to_score, unit_vectors
from .metrics import TIE

BANK_WEIGHT = 0.75
BANK_NEAREST_SHARE = 128 / 1500


@dataclass(frozen=True)
class Block:
    """Some whole videos."""

    videos: slice  # rows of the cache's videos
    clips: slice  # rows of its clips
    frames: Tensor  # [C,T,D] of unit length
    clip_video: Tensor  # [C], counted from the block's first video

    def holds(self, video: np.ndarray) -> np.ndarray:
        """The positions in `video` of those in this block."""
        return np.flatnonzero((video >= self.videos.start) & (video < self.videos.stop))


class Gallery:
    """A cache, and how to score it: as its model was trained, but for the fields of `Scoring` given here."""

    def __init__(
        self, cache: CacheOrPath, *, rerank: str | None = None, device: str | None = None, **scoring: Any
    ) -> None:
        cache = fit_to_score(cache)
        if cache.queries.table.empty:
            raise UserError(f"{cache.path} is a search library, and has no queries to score. Use prvr-search query.")
        self.cache, self.device, self.rerank = cache, pick_device(device), rerank
        if "top_k" in scoring and scoring.setdefault("threshold") is not None:
            raise UserError("A threshold takes the place of top-k. Give one of them.")
        if scoring.get("pooling", "affinity") != "affinity" and len(scoring) > 1:
            raise UserError(f"--pooling {scoring['pooling']} weighs no frames. Leave out the options that do.")
        pooling = {"pooling": "affinity"} if scoring else {}  # what weighs frames means to pool by affinity
        self.scoring = checked(Scoring, asdict(cache.scoring) | pooling | scoring)
        if self.scoring.pooling == "contextualizer" and (
            cache.clips.video_tokens is None or cache.adapter.origin.get("recipe") == "ita"
        ):
            raise UserError(f"{cache.path} has no video tokens. They take an SRL-CLIP run, and 4, 8, ... 20 frames.")
        self.queries = self._unit(cache.queries.embeddings)
        self._hubness: dict[tuple[int, Scoring], Tensor] = {}
        if rerank not in (None, "bank"):
            raise UserError(f"There is no re-ranking '{rerank}'. Choose from: bank.")
        if rerank and not len(cache.bank):
            raise UserError(f"{cache.path} has no bank of training queries. Pack a train split, and build it again.")

    def __str__(self) -> str:
        return f"{self.scoring}{self.correction}"

    @property
    def correction(self) -> str:
        return ", corrected by the bank" if self.rerank else ""

    @property
    def frame_score(self) -> str:
        """What analyses of single frames rank by."""
        return f"each frame's cosine{self.correction}" + f" as {self.scoring} sees it" * bool(self.rerank)

    @cached_property
    def ranks(self) -> np.ndarray:
        """[Q]. Where each query's own video ranks."""
        return self.ranks_under([self.scoring])[0]

    def ranks_under(self, scorings: Sequence[Scoring]) -> np.ndarray:
        """[S,Q]. One pass finds each query's own score, and a second counts the videos that reach it."""
        video = self.cache.queries.video
        own = self.queries.new_empty(len(scorings), len(video))
        for block in self.blocks():
            rows = block.holds(video)
            scores = self.video_scores(block, self.queries[rows], scorings)
            own[:, rows] = scores[:, np.arange(len(rows)), video[rows] - block.videos.start]

        ranks = torch.ones_like(own, dtype=torch.int64)
        for block in self.blocks():
            rows = block.holds(video)
            rivals = self.video_scores(block, self.queries, scorings) >= own[..., None] - TIE
            rivals[:, rows, video[rows] - block.videos.start] = False
            ranks += rivals.sum(-1)
        return ranks.cpu().numpy()

    def blocks(self) -> Iterator[Block]:
        video = self.cache.clips.video
        size = max(1, TILE_FRAMES[self.device.type] // self.cache.clips.times.shape[1])
        edges = np.unique(np.searchsorted(video, video[::size])).tolist()
        for start, stop in pairwise([*edges, len(video)]):
            yield self.block(slice(start, stop))

    def block(self, clips: slice) -> Block:
        video = self.cache.clips.video[clips]
        clip_video = torch.as_tensor(video - video[0], device=self.device)
        videos = slice(int(video[0]), int(video[-1]) + 1)
        return Block(videos, clips, self._unit(self.cache.clips.embeddings[clips]), clip_video)

    def video_scores(self, block: Block, queries: Tensor, scorings: Sequence[Scoring]) -> Tensor:
        """[S,Q,V]. A video's score is its best clip's."""
        scores = self._uncorrected(block, queries, scorings)
        return scores - self.hubness(block, scorings)[:, None] if self.rerank else scores

    def frame_scores(self, block: Block, queries: Tensor) -> Tensor:
        """[Q,C*T] cosines, and minus infinity for padding. Re-ranking moves all of a video's frames alike."""
        scores = F.linear(queries, block.frames.flatten(0, 1))
        if self.cache.clips.padding is not None:
            scores[:, ~self.cache.clips.real(block.clips).ravel()] = -torch.inf
        if self.rerank:
            hubness = self.hubness(block, [self.scoring])[0, block.clip_video]
            scores -= hubness.repeat_interleave(block.frames.shape[1])
        return scores

    def hubness(self, block: Block, scorings: Sequence[Scoring]) -> Tensor:
        """[S,V]. How well each video matches training queries, none of which are about it."""
        keys = [(block.videos.start, scoring) for scoring in scorings]
        if not all(key in self._hubness for key in keys):
            scores = self._uncorrected(block, self._unit(self.cache.bank), scorings)
            nearest = scores.topk(max(1, round(BANK_NEAREST_SHARE * scores.shape[1])), dim=1).values
            self._hubness.update(zip(keys, BANK_WEIGHT * nearest.mean(1)))
        return torch.stack([self._hubness[key] for key in keys])

    def _uncorrected(self, block: Block, queries: Tensor, scorings: Sequence[Scoring]) -> Tensor:
        by_token = scorings[0].pooling == "contextualizer"
        frames = self._unit(self.cache.clips.video_tokens[block.clips])[:, None] if by_token else block.frames
        lengths = None if by_token else self.cache.clips.lengths(block.clips)
        scores = refuse_unless_finite(clip_scores(queries, frames, scorings, lengths), self.cache.path)
        count = block.videos.stop - block.videos.start
        if count < scores.shape[-1]:
            empty = scores.new_full((*scores.shape[:-1], count), -torch.inf)
            scores = empty.scatter_reduce_(-1, block.clip_video.expand_as(scores), scores, "amax")
        return scores

    def _unit(self, embeddings: np.ndarray) -> Tensor:
        return unit_vectors(torch.tensor(embeddings, device=self.device), self.cache)


Scored = Gallery | CacheOrPath


def as_gallery(source: Scored) -> Gallery:
    return source if isinstance(source, Gallery) else Gallery(source)
