"""Affinity-weighted scores: the cosine between a query and the weighted sum of a video's best frames."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..common.errors import UserError
from .spec import Scoring

# Similarities are worked through in tiles: on a CPU ones that stay in its cache.
TILE_QUERIES = {"cpu": 512, "cuda": 8192}
TILE_FRAMES = {"cpu": 2048, "cuda": 8192}


def affinity_scores(queries: Tensor, frames: Tensor, top_k: int = 4, temperature: float = 0.05) -> Tensor:
    """Score queries [Q,D] against videos [V,T,D], giving [Q,V]. Both are first scaled to unit length."""
    return clip_scores(queries, frames, [Scoring(top_k, temperature)])[0]


def clip_scores(
    queries: Tensor, frames: Tensor, scorings: Sequence[Scoring], lengths: np.ndarray | None = None
) -> Tensor:
    """Queries [Q,D] and clips [C,T,D] -> [S,Q,C] under S scorings, which share one product and one selection.

    Only the first `lengths` [C] frames of each clip count.
    """
    if lengths is not None and (lengths < frames.shape[1]).any():
        alike = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
        parts = [clip_scores(queries, frames[rows, : lengths[rows[0]]], scorings) for rows in alike]
        return torch.cat(parts, -1)[..., np.argsort(np.concatenate(alike))]
    queries, frames = F.normalize(queries.float(), dim=-1), F.normalize(frames.float(), dim=-1)
    kind = "cuda" if frames.is_cuda else "cpu"
    scores = queries.new_empty(len(scorings), len(frames), len(queries))
    for clips in _tiles(len(frames), max(1, TILE_FRAMES[kind] // frames.shape[1])):
        gram = frames[clips] @ frames[clips].mT
        for some in _tiles(len(queries), TILE_QUERIES[kind]):
            similarity = F.linear(frames[clips], queries[some])
            best = cache(partial(best_frames, similarity, max(scoring.top_k for scoring in scorings)))
            for number, scoring in enumerate(scorings):
                scores[number, clips, some] = pool_frames(similarity, gram, best, scoring)
    return scores.mT


def pool_frames(similarity: Tensor, gram: Tensor, best: Callable[[], Tensor], scoring: Scoring) -> Tensor:
    """Similarities s [C,T,Q] and Gram matrices G [C,T,T] -> w.s / sqrt(w'Gw), [C,Q]. No frame is gathered."""
    if scoring.pooling != "affinity":
        return similarity.sum(1) * gram.sum((1, 2))[:, None].rsqrt()
    if scoring.threshold is not None:
        kept = (similarity > scoring.threshold).scatter(1, best()[:, :1], True)
        weights = (similarity / scoring.temperature).masked_fill(~kept, -torch.inf).softmax(1)
        return (weights * similarity).sum(1) * (weights * (gram @ weights)).sum(1).rsqrt()
    if scoring.top_k == 1:
        return similarity.amax(1)
    chosen = best()[:, : scoring.top_k]
    top = similarity.gather(1, chosen)
    weights = (top / scoring.temperature).softmax(1)
    spread = gram @ torch.zeros_like(similarity).scatter_(1, chosen, weights)
    return (weights * top).sum(1) * (weights * spread.gather(1, chosen)).sum(1).rsqrt()


def best_frames(similarity: Tensor, count: int) -> Tensor:
    """`topk(count, dim=1).indices` of cosines [V,T,Q], several times as fast on so short an axis.

    Each becomes an integer with its frame's index in the low bits, so a plain maximum finds both.
    """
    frames = similarity.shape[1]
    slots = 1 << (frames - 1).bit_length()
    index = torch.arange(frames, dtype=torch.int32, device=similarity.device)[:, None]
    keys = (similarity.detach() * (2**30 / slots)).int()
    torch.add(index, keys, alpha=slots, out=keys)
    best = []
    for _ in range(min(count, frames)):
        best.append((keys.amax(1, keepdim=True) & (slots - 1)).long())
        keys.scatter_(1, best[-1], torch.iinfo(torch.int32).min)
    return torch.cat(best, 1)


def refuse_unless_finite(scores: Tensor, origin: object) -> Tensor:
    """A NaN loses no comparison, so it would rank first."""
    if not scores.sum().isfinite():
        raise UserError(
            f"Some scores of {origin or 'the model'} are not finite, and cannot be ranked. Raise the temperature if "
            "you set one; otherwise build it again."
        )
    return scores


def _tiles(total: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, total, size)]
