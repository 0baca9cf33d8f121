"""A retrieval method of one's own: settings, trained modules, a score and a loss, each of them optional."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from ..common.formats import Json
from .losses import Embedded, ita_loss
from .matching import Match, Stored
from .scorers import Scorer


class Method(nn.Module):
    """Subclass this, and override what your method changes. Its parameters and buffers are trained and saved."""

    Settings: ClassVar[Any] = dataclass(type("Settings", (), {}))  # a dataclass, whose fields `--set` reaches
    defaults: ClassVar[Json] = {}  # for the recipe's own settings, such as lr or groups

    def __init__(self, settings: Any, width: int, frames: int) -> None:
        """`width` is that of the backbone's embeddings, and `frames` the count in a clip.

        A subclass that also takes `text_width` is told that of the queries, which in imported features may differ.
        """
        super().__init__()
        self.settings = settings

    def embed_frames(self, frames: Tensor) -> Tensor:
        """[C,T,D] of unit length -> [C,T,D']. The result is what caches and libraries store."""
        return frames

    def embed_queries(self, queries: Tensor) -> Tensor:
        """[Q,D] of unit length -> [Q,D']"""
        return queries

    def score(self, queries: Tensor, frames: Tensor) -> Tensor:
        """Unit queries [Q,D'] and frames [C,T,D'] -> [Q,C]. A pair's score must not depend on the other rows."""
        raise NotImplementedError

    def loss(self, batch: Embedded) -> Tensor:
        return ita_loss(batch)

    def scorer(self) -> Scorer:
        return MethodScorer(self)

    @classmethod
    def overrides(cls, name: str) -> bool:
        return getattr(cls, name) is not getattr(Method, name)


def through_frames(method: Method | None, frames: Tensor, lengths: np.ndarray | None = None) -> Tensor:
    """The backbone's frames [C,T,D] as the method embeds them. It sees no padding, whose places hold ones."""
    if method is None or not method.overrides("embed_frames"):
        return frames
    result = None
    for clips, tile in Stored(F.normalize(frames, dim=-1), lengths).tiles(len(frames)):
        embedded = method.embed_frames(tile.frames)
        result = embedded.new_ones(*frames.shape[:2], embedded.shape[2]) if result is None else result
        result[clips, : tile.frames.shape[1]] = embedded
    return frames if result is None else result


def through_queries(method: Method | None, queries: Tensor) -> Tensor:
    if method is None or not method.overrides("embed_queries"):
        return queries
    return F.normalize(method.embed_queries(queries), dim=-1)


@dataclass(frozen=True)
class MethodScorer(Scorer):
    method: Method

    def score(self, match: Match) -> Tensor:
        return match.corrected("method", self._of_clip)[:, 0]

    def _of_clip(self, match: Match) -> Tensor:
        return self.method.score(match.queries, match.stored.frames).T[:, None]
