"""A cache's videos, scored a block at a time, so that memory does not grow with the gallery."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..cache.contents import Cache
from ..common.errors import UserError
from ..model.device import pick_device
from ..model.scores import TILE_FRAMES, clip_scores
from ..model.spec import Scoring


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
    """A cache, and how to score it: as its model was trained, unless `scoring` is given."""

    def __init__(self, cache: Cache, scoring: Scoring | None = None, device: str | None = None) -> None:
        self.cache, self.device = cache, pick_device(device)
        self.scoring = scoring or cache.adapter.spec.scoring
        self.queries = self._unit(cache.queries.embeddings)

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
        scores = clip_scores(queries, block.frames, scorings)
        count = block.videos.stop - block.videos.start
        if count < scores.shape[-1]:
            empty = scores.new_full((*scores.shape[:-1], count), -torch.inf)
            scores = empty.scatter_reduce_(-1, block.clip_video.expand_as(scores), scores, "amax")
        return scores

    def frame_scores(self, block: Block, queries: Tensor) -> Tensor:
        """[Q,C*T] cosines."""
        return F.linear(queries, block.frames.flatten(0, 1))

    def _unit(self, embeddings: np.ndarray) -> Tensor:
        vectors = F.normalize(torch.tensor(embeddings, device=self.device).float(), dim=-1)
        if not vectors.sum().isfinite():
            raise UserError(f"{self.cache.path} holds embeddings that are not finite. Delete it, and build it again.")
        return vectors


def as_gallery(source: Cache | Gallery) -> Gallery:
    return source if isinstance(source, Gallery) else Gallery(source)
