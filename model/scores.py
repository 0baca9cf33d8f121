"""Run scorers over any number of queries and clips."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from ..common.errors import UserError
from .device import kind_of
from .matching import Match, Stored
from .scorers import Scorer, built_in_scorer
from .spec import Scoring

# Similarities are worked through in tiles: on a CPU ones that stay in its cache.
TILE_QUERIES = {"cpu": 512, "gpu": 8192}
TILE_FRAMES = {"cpu": 2048, "gpu": 8192}


def affinity_scores(queries: Tensor, frames: Tensor, top_k: int = 4, temperature: float = 0.05) -> Tensor:
    """Score queries [Q,D] against videos [V,T,D], giving [Q,V]. Both are first scaled to unit length."""
    queries, frames = F.normalize(queries.float(), dim=-1), F.normalize(frames.float(), dim=-1)
    return clip_scores(queries, Stored(frames), [built_in_scorer(Scoring(top_k, temperature))])[0]


def clip_scores(queries: Tensor, stored: Stored, scorers: Sequence[Scorer]) -> Tensor:
    """Unit queries [Q,D] -> [S,Q,C] under S scorers, which share one product and one selection."""
    kind = kind_of(queries.device)
    some = max(1, min(len(queries), TILE_QUERIES[kind]))
    frames = TILE_FRAMES[kind] * (TILE_QUERIES[kind] // some if stored.bank is None else 1)
    scores = queries.new_empty(len(scorers), len(stored.frames), len(queries))
    for clips, tile in stored.tiles(max(1, frames // stored.frames.shape[1])):
        more = some * max(1, TILE_FRAMES[kind] // tile.frames.shape[:2].numel())  # a tile of one length may be small
        for start in range(0, len(queries), more):
            match = Match(queries[start : start + more], tile)
            for number, scorer in enumerate(scorers):
                scores[number, clips, start : start + more] = scorer.score(match)
    return scores.mT


def frame_curves(queries: Tensor, stored: Stored, scorer: Scorer) -> Tensor:
    """[C,T,Q], and minus infinity for padding."""
    tiles = list(stored.tiles(len(stored.frames)))
    if tiles[0][1] is stored:
        return scorer.curves(Match(queries, stored))
    curves = queries.new_full((*stored.frames.shape[:2], len(queries)), -float("inf"))
    for clips, tile in tiles:
        curves[clips, : tile.frames.shape[1]] = scorer.curves(Match(queries, tile))
    return curves


def refuse_unless_finite(scores: Tensor, origin: object) -> Tensor:
    """A NaN loses no comparison, so it would rank first."""
    if not scores.sum().isfinite():
        raise UserError(
            f"Some scores of {origin or 'the model'} are not finite, and cannot be ranked. Raise the temperature if "
            "you set one; otherwise build it again."
        )
    return scores
