"""The cache of a method that was trained on features: those features, passed through it. No backbone is loaded."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..common.files import link, through_link
from ..common.formats import digest
from ..model.adapter import Adapter
from ..model.identity import model_fingerprint
from ..model.method import Method, through_frames, through_queries
from ..model.own_method import load_method
from .contents import Cache, Clips
from .file import CLIPS_A_COPY, write_cache
from .provenance import linked
from .source import overlap


def derived_cache(features: Cache, adapter: Adapter, run: Path, path: Path | None) -> Cache:
    """Written to `path`. Without one it is held in memory, and the features' own file stays as it is."""
    method, data, home = load_method(adapter.spec, adapter.tensors), features.data, path or features.path or Path()
    assert method
    prints = data.fingerprints | {"model": model_fingerprint(adapter)}
    prints["clips"] = digest(prints["model"], data.fingerprints["clips"])
    shards, home = linked(features, "shards"), through_link(home).parent
    ways = {"run": link(run, home), "shards": link(shards, home) if shards else None}
    seen = overlap(adapter, adapter.videos, features.contents, data.benchmark)
    passed = with_queries_through(method, features)
    cache = replace(
        passed,
        adapter=adapter,
        about=replace(passed.data, fingerprints=prints, **ways, **seen),
        tokens=None,
    )
    if path is None:
        return replace(cache, clips=Clips.joined(list(clips_through(method, features.clips))))
    write_cache(path, cache, clips_through(method, features.clips), len(features.clips.video))
    return cache


@torch.no_grad()
def with_queries_through(method: Method, cache: Cache) -> Cache:
    def passed(vectors: np.ndarray) -> np.ndarray:
        inputs = torch.tensor(vectors, dtype=torch.float32, device=_device(method))
        return through_queries(method, inputs).cpu().numpy()

    false = cache.queries.false_embeddings
    queries = replace(
        cache.queries,
        embeddings=passed(cache.queries.embeddings),
        false_embeddings=None if false is None else passed(false),
    )
    maps = method.overrides("embed_queries") or method.overrides("embed_frames")
    about = replace(cache.data, one_space=cache.data.one_space or maps)
    return replace(cache, queries=queries, bank=passed(cache.bank) if len(cache.bank) else cache.bank, about=about)


def clips_through(method: Method, clips: Clips) -> Iterator[Clips]:
    for start in range(0, len(clips.video), CLIPS_A_COPY):
        part = clips.rows(slice(start, start + CLIPS_A_COPY))
        if not method.overrides("embed_frames"):
            yield part
            continue
        frames = torch.tensor(part.embeddings, dtype=torch.float32, device=_device(method))
        with torch.no_grad():
            frames = through_frames(method, frames, part.lengths())
        norms = frames.norm(dim=-1)
        yield replace(part, norms=norms.cpu().numpy(), embeddings=(frames / norms[..., None]).half().cpu().numpy())


def _device(method: Method) -> torch.device:
    return next(method.parameters(), torch.empty(0)).device
