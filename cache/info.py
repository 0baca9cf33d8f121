"""`cache_info`: what a cache holds."""

from ..common.formats import Json
from .build import CacheOrPath, as_cache
from .provenance import describe_model, provenance


def cache_info(source: CacheOrPath) -> Json:
    cache = as_cache(source)
    clips, frames, width = cache.clips.embeddings.shape
    if cache.library:
        source_facts = {"model": describe_model(cache), "fps": cache.library.library.fps, "notes": []}
    else:
        source_facts = provenance(cache)
    return {
        "cache": str(cache.path),
        **source_facts,
        "backbone": cache.adapter.spec.backbone,
        "precision": cache.about.precision,
        "score": str(cache.scoring),
        "videos": len(cache.videos),
        "clips": clips,
        "frames": frames,
        "width": width,
        "queries": len(cache.queries.table),
        **({"token_width": cache.tokens.features.shape[1]} if cache.tokens else {}),
        "queries_cut": 0 if cache.library else cache.data.queries_cut,
        "bank": len(cache.bank),
    }
