"""The scorer that a cache's embeddings are meant for."""

import torch

from ..model.own_method import load_method, scorer_for
from ..model.scorers import Scorer
from ..model.spec import Scoring
from .contents import Cache


def cache_scorer(cache: Cache, scoring: Scoring, device: torch.device | str = "cpu") -> Scorer:
    """A user's code is needed only for a score of its own."""
    method = load_method(cache.adapter.spec, cache.adapter.tensors) if scoring.pooling == "method" else None
    return scorer_for(scoring, None if method is None else method.to(device))
