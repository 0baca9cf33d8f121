"""A feature for each token of a query, which other methods take in place of its one vector."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from ..common.console import progress
from ..model.runtime import pick_runtime
from .contents import Cache, Tokens

QUERIES_A_BATCH = 128


def with_tokens(cache: Cache, device: str | None = None) -> Cache:
    """Those that it lacks are worked out, and held in memory."""
    if cache.tokens is not None:
        return cache
    each = []
    with progress("Encoding the queries' tokens", len(cache.queries.table)) as advance:
        for tokens in token_features(cache, device):
            each.append(tokens.astype(np.float16))
            advance(1)
    return replace(cache, tokens=Tokens(np.cumsum(list(map(len, each))), np.concatenate(each)))


def token_features(cache: Cache, device: str | None = None) -> Iterator[np.ndarray]:
    """[L,D] for each query: as it was imported, or from the cache's model. An imported vector is one token."""
    if cache.tokens is not None:
        yield from map(cache.tokens.of_query, range(len(cache.queries.table)))
    elif cache.data.imported:
        yield from cache.queries.embeddings[:, None]
    else:
        model, texts = cache.adapter.build(), cache.queries.table["text"].tolist()
        del model.image
        model.place(pick_runtime(device))
        for start in range(0, len(texts), QUERIES_A_BATCH):
            with torch.no_grad():
                batch = model.token_features(texts[start : start + QUERIES_A_BATCH])
            yield from (each.float().cpu().numpy() for each in batch)
