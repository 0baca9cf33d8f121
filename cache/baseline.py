"""The plain model's cache of the same split, to set a run beside."""

from pathlib import Path

from ..model.run_folder import features_of
from .build import as_cache, build_cache
from .contents import Cache
from .file import open_cache
from .provenance import data_changes, linked, run_of, split_now


def plain_cache(cache: Cache, device: str | None = None) -> Cache | None:
    """Built as NAME-plain.h5 beside the cache. None if that is plain itself, or if what it takes is not at hand."""
    if not (cache.path and cache.adapter.tensors):
        return None
    if (place := linked(cache, "features") or ((run := run_of(cache)) and features_of(run))) and Path(place).exists():
        features = as_cache(place)
        if features.data.one_space and all(
            features.about.fingerprints[n] == cache.about.fingerprints[n] for n in ("frames", "text")
        ):
            return features
    if cache.data.imported or not (split := split_now(cache)) or data_changes(cache, split):
        return None
    path, backbone = cache.path.with_stem(f"{cache.path.stem}-plain"), cache.adapter.spec.backbone
    ours = path.exists() and not open_cache(path).adapter.tensors  # an earlier report's, perhaps of other data
    return build_cache(
        path, shards=split.dataset.folder, split=split.name, backbone=backbone, overwrite=ours, device=device
    )
