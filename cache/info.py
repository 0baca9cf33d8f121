"""`cache_info`: what a cache holds."""

from ..common.formats import Json
from .build import CacheOrPath, as_cache
from .provenance import provenance


def cache_info(source: CacheOrPath) -> Json:
    cache = as_cache(source)
    clips, frames, width = cache.clips.embeddings.shape
    return {
        "cache": str(cache.path),
        **provenance(cache),
        "backbone": cache.adapter.spec.backbone,
        "precision": cache.about["precision"],
        "score": str(cache.scoring),
        "videos": len(cache.videos),
        "clips": clips,
        "frames": frames,
        "width": width,
        "queries": len(cache.queries.table),
        "queries_cut": cache.about["queries_cut"],
        "bank": len(cache.bank),
    }
