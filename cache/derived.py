"""The cache of a method that was trained on features: those features, passed through it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from ..common.files import link, through_link
from ..common.formats import digest
from ..model.adapter import Adapter
from ..model.identity import model_fingerprint
from ..model.method import Method, through_frames, through_queries
from ..model.own_method import load_method
from ..model.whole_videos import WholeVideoMethod
from .contents import Cache, Clips
from .file import CLIPS_A_COPY, write_cache
from .provenance import linked
from .source import overlap
from .tokens import token_features

VIDEOS_A_BATCH = 64


def derived_cache(features: Cache, adapter: Adapter, run: Path, path: Path | None) -> Cache:
    """Written to `path`. Without one it is held in memory, and the features' own file stays as it is."""
    method, data, home = load_method(adapter.spec, adapter.tensors), features.data, path or features.path or Path()
    assert method
    prints = data.fingerprints | {"model": model_fingerprint(adapter)}
    prints["clips"] = digest(prints["model"], data.fingerprints["clips"])
    shards, home = linked(features, "shards"), through_link(home).parent
    ways = {"run": link(run, home), "shards": link(shards, home) if shards else None}
    seen = overlap(adapter, adapter.videos, features.contents, data.benchmark)
    ways["features"] = link(features.path, home) if path and features.path else None
    passed, parts, count = passed_through(method, features)
    cache = replace(
        passed,
        adapter=adapter,
        about=replace(passed.data, fingerprints=prints, **ways, **seen),
        tokens=None,
    )
    if path is None:
        return replace(cache, clips=Clips.joined(list(parts)))
    write_cache(path, cache, parts, count)
    return cache


def passed_through(method: Method, features: Cache) -> tuple[Cache, Iterator[Clips], int]:
    """The cache with the method's queries, the parts of its new clips, and how many those are."""
    if isinstance(method, WholeVideoMethod):
        return _with_tokens_through(method, features), _summaries(method, features), len(features.videos)
    return _with_queries_through(method, features), clips_through(method, features.clips), len(features.clips.video)


@torch.no_grad()
def _with_tokens_through(method: WholeVideoMethod, cache: Cache) -> Cache:
    """The bank has no token features, and is left out."""
    device, vectors = _device(method), []
    tokens = (torch.tensor(each, device=device).half() for each in token_features(cache, str(device)))
    while some := list(islice(tokens, CLIPS_A_COPY)):
        vectors.append(F.normalize(method.embed_tokens(some)).cpu().numpy())
    queries = replace(cache.queries, embeddings=np.concatenate(vectors), false_embeddings=None)
    about = replace(cache.data, one_space=True, pooling=None, fps=None, event_slots=None)
    return replace(cache, queries=queries, bank=np.empty((0, 0)), about=about, events=None)


def _summaries(method: WholeVideoMethod, cache: Cache) -> Iterator[Clips]:
    clips, device = cache.clips, _device(method)
    for start in range(0, len(cache.videos), VIDEOS_A_BATCH):
        videos = range(len(cache.videos))[start : start + VIDEOS_A_BATCH]
        with torch.no_grad():
            parts, ranges, detail = method.embed_videos(
                [torch.from_numpy(clips.features(v)).to(device) for v in videos]
            )
        rows, norms = list(map(clips.of_video, videos)), parts.norm(dim=2)
        spans = np.array([_frame_edges(clips, own)[each] for own, each in zip(rows, ranges)])
        arrays = norms.cpu().numpy(), (parts / norms[..., None]).half().cpu().numpy()
        whole = np.array(list(map(clips.span, rows)))
        # Equal times would mean a picture that stays on screen.
        times = spans.mean(2) + 1e-6 * np.arange(spans.shape[1])
        yield Clips(np.array(videos), whole, times, *arrays, detail=detail.half().cpu().numpy(), frame_spans=spans)


def _frame_edges(clips: Clips, rows: slice) -> np.ndarray:
    (_, times), (start, end) = clips.in_order(rows), clips.span(rows)
    return np.concatenate([[start], (times[1:] + times[:-1]) / 2, [end]])


@torch.no_grad()
def _with_queries_through(method: Method, cache: Cache) -> Cache:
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
