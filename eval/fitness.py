"""Refuse a cache whose figures would not mean what they say."""

from torch import Tensor

from ..cache.build import CacheOrPath, as_cache
from ..cache.contents import Cache
from ..cache.provenance import name_model, run_of, staleness
from ..common.console import say
from ..common.errors import UserError


def fit_to_score(source: CacheOrPath) -> Cache:
    cache = as_cache(source)
    about = cache.data
    if (seen := about.trained_on_videos) and about.split != "train" and not about.overlap_is_published:
        raise UserError(
            f"{name_model(cache.adapter, run_of(cache))} was trained on {seen:,} of the {len(cache.videos):,} videos "
            f"in {cache.path}, which would inflate its scores. Take them out of {about.dataset}'s {about.split} "
            "split, or train again without them."
        )
    if stale := staleness(cache):
        say(f"{cache.path}: {stale}")
    return cache


def unit_vectors(vectors: Tensor, cache: Cache) -> Tensor:
    vectors = vectors.float()
    vectors = vectors / vectors.norm(dim=-1, keepdim=True)
    if not vectors.sum().isfinite():
        raise UserError(f"{cache.path} holds embeddings that are zero or not finite. Delete it, and build it again.")
    return vectors
