"""The plain model's cache of the same split, to set a run beside."""

from dataclasses import asdict
from pathlib import Path

from ..common.console import say
from ..common.errors import UserError
from ..common.formats import digest
from ..model.run_folder import features_of
from .build import as_cache, build_cache
from .contents import Cache
from .provenance import data_changes, linked, run_of, split_now


def plain_cache(cache: Cache, device: str | None = None) -> Cache | None:
    """Built beside the cache. None if that is plain itself, or if what it takes is not at hand."""
    if not (cache.path and cache.adapter.tensors):
        return None
    if (place := linked(cache, "features") or ((run := run_of(cache)) and features_of(run))) and Path(place).exists():
        features = as_cache(place)
        if features.data.one_space and all(
            features.about.fingerprints[n] == cache.about.fingerprints[n] for n in ("frames", "text")
        ):
            return features
    try:
        if cache.data.imported or not (split := split_now(cache)) or data_changes(cache, split):
            return None
        backbone, dataset = cache.adapter.spec.backbone, split.dataset
        path = cache.path.with_stem(f"plain-{digest(backbone, dataset.name, split.name, asdict(dataset.sampling))[:6]}")
        return build_cache(path, shards=dataset.folder, split=split.name, backbone=backbone, device=device)
    except (UserError, OSError) as error:  # a laptop may lack the weights, and the cache's folder may be read-only
        say(f"Going on without the plain model. {error}")
        return None
