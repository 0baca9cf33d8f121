"""Run a model over a split."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch

from ..common.console import progress
from ..common.errors import UserError
from ..model.adapter import Adapter
from ..model.clip import VideoCLIP
from ..prep.dataset import Split
from ..prep.loader import Batch, stream
from .contents import Cache, Clips, Queries

FRAMES_A_BATCH = 1536
QUERIES_A_BATCH = {"cpu": 128, "cuda": 2048}


def encode_split(model: VideoCLIP, split: Split) -> Cache:
    """A cache in memory, with the very numbers that `build_cache` would write."""
    with progress(f"Encoding {split.name}", len(split.clips)) as advance:
        parts = []
        for part in encode_clips(model, split, clip_batches(split)):
            parts.append(part)
            advance(len(part.video))
    queries, no_bank = encode_queries(model, split)[0], np.empty((0, model.width))
    return Cache(Adapter.of(model), video_table(split), Clips.joined(parts), queries, no_bank)


def clip_batches(split: Split) -> list[np.ndarray]:
    size = max(1, FRAMES_A_BATCH // split.dataset.sampling.frames)
    return np.split(np.arange(len(split.clips)), range(size, len(split.clips), size))


def encode_clips(model: VideoCLIP, split: Split, batches: Sequence[np.ndarray]) -> Iterator[Clips]:
    video, spans = split.clips["video"].to_numpy(), split.clips[["start", "end"]].to_numpy()

    def encode(batch: Batch) -> Clips:
        return Clips(video[batch.clips], spans[batch.clips], batch.times, *embed_frames(model, batch.frames))

    return map(encode, stream(split, batches, allocate=model.runtime.allocate))


@torch.no_grad()
def embed_frames(model: VideoCLIP, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """uint8 [C,T,224,224,3] -> lengths [C,T] and unit embeddings [C,T,D]"""
    embeddings = model.encode_frames(frames)
    norms = embeddings.norm(dim=-1)
    return norms.cpu().numpy(), _finite((embeddings / norms[..., None]).half().cpu().numpy())


@torch.no_grad()
def embed_texts(model: VideoCLIP, texts: Sequence[str]) -> tuple[np.ndarray, int]:
    """Unit embeddings [Q,D], and how many texts were cut. Equal texts get equal embeddings."""
    rows, distinct = pd.factorize(pd.Series(texts, dtype=str))
    tokens, cut = model.tokenize(distinct.tolist())
    size = QUERIES_A_BATCH[model.runtime.device.type]
    embeddings = np.empty((len(tokens), model.width), np.float32)
    with progress("Encoding text", len(tokens)) as advance:
        for start in range(0, len(tokens), size):
            embeddings[start : start + size] = model.encode_text(tokens[start : start + size]).cpu().numpy()
            advance(len(tokens[start : start + size]))
    return _finite(embeddings)[rows], cut


def encode_queries(model: VideoCLIP, split: Split) -> tuple[Queries, int]:
    table = split.queries.rename(columns={"query_id": "id"})
    embeddings, cut = embed_texts(model, table["text"].tolist())
    return Queries(table.filter(["id", "text", "video", "type"]), split.windows, embeddings), cut


def video_table(split: Split) -> pd.DataFrame:
    return split.videos.rename(columns={"video_id": "id"}).filter(["id", "duration"])


def _finite(embeddings: np.ndarray) -> np.ndarray:
    if not np.isfinite(embeddings).all():
        raise UserError("The model gives embeddings that are not finite. Try --precision fp32, or a lower --lr.")
    return embeddings
