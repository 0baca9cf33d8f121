"""MS-SL (Dong et al., 2022): a video's best window of bins is its key clip, which then attends over its frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, with_config
from torch import Tensor, nn
from torch.nn import functional as F

from ..common.errors import UserError
from ..common.settings import STRICT
from .device import kind_of, places_of
from .matching import Match, Stored
from .scorers import Scorer
from .whole_videos import Summary, WholeVideoMethod

BINS = 32
WINDOWS = np.array([(first, first + size) for size in range(1, BINS + 1) for first in range(BINS + 1 - size)])
PAIRS_AT_ONCE = {"cpu": 1 << 10, "gpu": 1 << 18}  # of a query and a video; on a CPU, as many as stay in its cache


class Packed(NamedTuple):
    """Sequences end to end, so that no padding passes through a layer."""

    rows: Tensor  # [N,D]
    real: Tensor  # [B,L]: where they would lie if they were padded
    places: tuple[Tensor, ...]  # the same as indices [N] twice

    def padded(self, rows: Tensor) -> Tensor:
        return rows.new_zeros(*self.real.shape, rows.shape[1]).index_put(self.places, rows)


def packed(sequences: Sequence[Tensor]) -> Packed:
    rows, lengths = torch.cat(list(sequences)).float(), torch.tensor([len(each) for each in sequences])
    real = torch.arange(int(lengths.max())) < lengths[:, None]
    rows = rows / (rows.norm(dim=1, keepdim=True) + 1e-5)
    return Packed(rows, real.to(rows.device, non_blocking=True), places_of(real, rows.device))


def bin_ranges(frames: int, bins: int) -> np.ndarray:
    """[bins,2], as the authors cut them. An empty bin takes its first frame."""
    edges = np.minimum(np.round(np.arange(bins + 1) / bins * frames).astype(int), frames - 1)
    return np.stack([edges[:-1], np.maximum(edges[1:], edges[:-1] + 1)], 1)


def bin_means(video: Tensor, bins: int) -> Tensor:
    return _averaging(bin_ranges(len(video), bins), len(video)).to(video.device, non_blocking=True) @ video.float()


def _averaging(ranges: np.ndarray, length: int) -> Tensor:
    inside = (ranges[:, :1] <= np.arange(length)) & (np.arange(length) < ranges[:, 1:])
    return torch.from_numpy(inside / inside.sum(1, keepdims=True)).float()


@cache
def window_weights(device: torch.device) -> Tensor:
    """[windows,BINS]: a window is the mean of its bins, so no window's vector need be formed."""
    return _averaging(WINDOWS, BINS).to(device)


def window_norms(bins: Tensor) -> Tensor:
    """[V,BINS,D] -> [V,windows]"""
    weights = window_weights(bins.device)
    return (weights @ (bins @ bins.mT) * weights).sum(2).sqrt()


def best_windows(scores: Tensor) -> Tensor:
    """`argmax(1)` of [V,windows,Q]. A plain maximum is many times as fast, so it first narrows the search."""
    groups = scores.unflatten(1, (BINS + 1, -1))
    group = groups.amax(2).max(1).indices
    within = groups.gather(1, group[:, None, None].expand(-1, 1, groups.shape[2], -1))[:, 0]
    return group * groups.shape[2] + within.max(1).indices


class Stream(nn.Module):
    """A projection, learnt positions, and one self-attention."""

    def __init__(self, features: int, positions: int, settings: MSSL.Settings) -> None:
        super().__init__()
        width, self.heads, self.dropout = settings.width, settings.heads, nn.Dropout(settings.dropout)
        self.input_norm, self.project = nn.LayerNorm(features), nn.Linear(features, width)
        self.positions, self.position_norm = nn.Embedding(positions, width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.out_norm = nn.LayerNorm(width)

    def forward(self, inputs: Packed) -> Tensor:
        """-> [N,width]"""
        x = F.relu(self.project(self.dropout(self.input_norm(inputs.rows))))
        x = self.dropout(self.position_norm(x + self.positions(inputs.places[1])))
        q, k, v = (
            inputs.padded(layer(x)).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(q, k, v, inputs.real[:, None, None], self.dropout.p * self.training)
        return self.out_norm(x + self.dropout(self.out(attended.transpose(1, 2)[inputs.places].flatten(1)))).float()


class MSSL(WholeVideoMethod):
    @with_config(STRICT)
    @dataclass(frozen=True)
    class Settings:
        width: Annotated[int, Field(ge=1, le=8192)] = 384
        heads: PositiveInt = 4
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
        most_frames: Annotated[int, Field(ge=1, le=4096)] = 128
        most_tokens: Annotated[int, Field(ge=1, le=4096)] = 30
        clip_weight: Annotated[float, Field(ge=0, le=1)] = 0.7  # of the clip score; the frame score has the rest
        margin: NonNegativeFloat = 0.2
        hard_after: NonNegativeInt = 20  # epochs with random negatives
        hard_pool: PositiveInt = 20

        def __post_init__(self) -> None:
            if self.width % self.heads:
                raise UserError(f"The width {self.width} cannot be shared by {self.heads} heads. Change one of them.")

    def __init__(self, settings: Settings, width: int, frames: int, text_width: int) -> None:
        super().__init__(settings, width, frames)
        self.tokens = Stream(text_width, settings.most_tokens, settings)
        self.bins, self.frames = Stream(width, BINS, settings), Stream(width, settings.most_frames, settings)
        self.token_weight = nn.Linear(settings.width, 1, bias=False)
        self.key, self.value = (nn.Linear(settings.width, settings.width, bias=False) for _ in range(2))
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Embedding):
                nn.init.normal_(layer.weight, std=0.02)
            if isinstance(layer, nn.Linear) and layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def embed_tokens(self, queries: Sequence[Tensor]) -> Tensor:
        inputs = packed([tokens[: self.settings.most_tokens] for tokens in queries])
        tokens = inputs.padded(self.tokens(inputs))
        weights = self.token_weight(tokens).float().masked_fill(~inputs.real[..., None], -torch.inf).softmax(1)
        return (weights * tokens).sum(1)

    def views(self, videos: Sequence[Tensor]) -> tuple[Tensor, Packed]:
        """The bins [V,BINS,width], and the frames."""
        most = self.settings.most_frames
        frames = packed([video if len(video) <= most else bin_means(video, most) for video in videos])
        bins = self.bins(packed([bin_means(video, BINS) for video in videos]))
        return bins.unflatten(0, (-1, BINS)), frames._replace(rows=self.frames(frames))

    def embed_videos(self, videos: Sequence[Tensor]) -> Summary:
        bins, frames = self.views(videos)
        detail = F.pad(frames.padded(frames.rows), (0, 0, 0, self.settings.most_frames - frames.real.shape[1]))
        return Summary(bins, np.array([bin_ranges(len(video), BINS) for video in videos]), detail)

    def scorer(self) -> Scorer:
        return TwoBranches(self)

    @classmethod
    def overrides(cls, name: str) -> bool:
        return name == "score" or super().overrides(name)


@dataclass(frozen=True)
class TwoBranches(Scorer):
    """What a key clip attends to depends on its window alone. So it is worked out for each window, not each query."""

    model: MSSL

    def score(self, match: Match) -> Tensor:
        clip, frame = self.branches(match)
        return torch.lerp(frame, clip, self.model.settings.clip_weight)

    def branches(self, match: Match) -> tuple[Tensor, Tensor]:
        """The clip scores and the frame scores, each [C,Q]."""
        stored, queries = match.stored, match.queries
        weights, attended = stored.once(_weights), stored.once(self._attended)
        size, clip, frame = max(1, PAIRS_AT_ONCE[kind_of(queries.device)] // len(queries)), [], []
        for some, cosines, vectors in zip(weights.split(size), match.cosines.split(size), attended.split(size)):
            key = best_windows(scores := some @ cosines)
            clip.append(scores.gather(1, key[:, None])[:, 0])
            rows = key + len(WINDOWS) * torch.arange(len(key), device=key.device)[:, None]
            frame.append(torch.linalg.vecdot(F.embedding(rows, vectors.flatten(0, 1)), queries))
        return torch.cat(clip), torch.cat(frame)

    def windows(self, match: Match) -> tuple[np.ndarray, Tensor]:
        return WINDOWS, match.stored.once(_weights) @ match.cosines

    def _attended(self, stored: Stored) -> Tensor:
        """[C,windows,width] of unit length"""
        real = stored.more["detail"].any(2)
        longest = int(real.sum(1).max())
        frames, real = stored.more["detail"][:, :longest].float(), real[:, :longest]
        logits = window_weights(frames.device) @ (_bins(stored) @ self.model.key.weight @ frames.mT)
        return F.normalize(logits.masked_fill_(~real[:, None], -torch.inf).softmax(2) @ self.model.value(frames), dim=2)


def _bins(stored: Stored) -> Tensor:
    return stored.frames * stored.more["norms"][..., None]


def _weights(stored: Stored) -> Tensor:
    """[C,windows,BINS]: from a query's cosines with the bins to those with the windows."""
    weights = window_weights(stored.frames.device) * stored.more["norms"][:, None]
    return weights / window_norms(_bins(stored))[..., None]
