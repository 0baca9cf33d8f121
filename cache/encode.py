"""Run a model over a split."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from ..common.console import progress
from ..common.errors import UserError
from ..dataset.folder import Split
from ..dataset.loader import Batch, stream
from ..manifests.event_places import event_places, present_events
from ..manifests.events import MAX_EVENTS
from ..model.adapter import Adapter
from ..model.clip import VideoCLIP
from ..model.device import kind_of
from .about import SplitAbout
from .contents import Cache, Clips, Queries
from .events import stored_events

FRAMES_A_BATCH = 1536
QUERIES_A_BATCH = {"cpu": 32, "gpu": 2048}


def cache_of(model: VideoCLIP, split: Split, adapter: Adapter, bank: Sequence[str] = ()) -> Cache:
    """All of a split's cache but its clips."""
    table = split.query_table
    embeddings, cut = embed_texts(model, table["text"].tolist())
    false = embed_texts(model, table["false_text"].fillna("").tolist())[0] if "false_text" in table else None
    dataset = split.dataset
    about = SplitAbout(
        **split.describe(),
        **dataset.benchmark.stored(),
        precision=model.runtime.precision,
        pooling=dataset.benchmark.pooling,
        event_slots=dataset.sampling.events,
        fps=dataset.sampling.fps,
        queries_cut=cut,
        picture_mismatch=picture_mismatch(model, split),
    )
    return Cache(
        adapter,
        split.video_table,
        Clips.none(),
        Queries(table, split.windows, embeddings, false),
        embed_texts(model, bank)[0],
        about,
        None if split.events is None else stored_events(split.events),
    )


def picture_mismatch(model: VideoCLIP, split: Split) -> str | None:
    if (packed := split.dataset.sampling.picture) == model.picture:
        return None
    return (
        f"The frames are {packed}, and this model wants them {model.picture}. "
        f"prvr-prep --backbone {model.spec.backbone} packs those."
    )


def clip_batches(split: Split) -> list[np.ndarray]:
    size = max(1, FRAMES_A_BATCH // split.dataset.sampling.frames)
    return np.split(np.arange(len(split.clips)), range(size, len(split.clips), size))


def encode_clips(model: VideoCLIP, split: Split, batches: Sequence[np.ndarray]) -> Iterator[Clips]:
    spans, present = split.clips[["start", "end"]].to_numpy(), _events_present(model, split)

    def encode(batch: Batch) -> Clips:
        lengths = batch.frames.shape[1] - batch.padding
        embedded = embed_frames(model, batch.frames, None if present is None else present[batch.clips], lengths)
        return with_places(Clips(batch.clips, spans[batch.clips], batch.times, *embedded), split, batch.clips)

    return map(encode, stream(split, batches, allocate=model.runtime.allocate))


def with_places(clips: Clips, split: Split, rows: np.ndarray) -> Clips:
    """These clips, as those `rows` of the split."""
    video, crc32 = (split.clips[name].to_numpy()[rows] for name in ("video", "crc32"))
    return replace(clips, video=video, crc32=crc32, padding=split.padding[rows] if split.padding.any() else None)


def _events_present(model: VideoCLIP, split: Split) -> np.ndarray | None:
    """[C,E], if the model's contextualizer can take these clips. Those without events are cut into equal ones."""
    sampling, each = split.dataset.sampling, model.spec.event_frames
    slots = sampling.events or (sampling.frames // each if sampling.frames % each == 0 else 0)
    if model.contextualizer is None or not 1 <= slots <= MAX_EVENTS or sampling.frames // slots > each:
        return None
    if not sampling.events:
        return np.ones((len(split.clips), slots), bool)
    places = event_places(split.queries["video"].to_numpy(), split.clips["video"].to_numpy(), slots)
    return present_events(*places, slots)


@torch.no_grad()
def embed_frames(
    model: VideoCLIP, frames: np.ndarray, present: np.ndarray | None = None, lengths: np.ndarray | None = None
) -> list[np.ndarray]:
    """uint8 [C,T,height,width,3] -> lengths [C,T] and unit embeddings [C,T,D]; with `present` also the tokens."""
    embeddings = model.encode_frames(frames, lengths)
    norms = embeddings.norm(dim=-1)
    vectors = [embeddings / norms[..., None]]
    if present is not None and model.contextualizer is not None:
        vectors += model.contextualizer(embeddings.unflatten(1, (present.shape[1], -1)), model.runtime.send(present))
    return [norms.cpu().numpy(), *(_finite(each.half().cpu().numpy()) for each in vectors)]


@torch.no_grad()
def embed_texts(model: VideoCLIP, texts: Sequence[str]) -> tuple[np.ndarray, int]:
    """Unit embeddings [Q,D], and how many texts were cut. Equal texts get equal embeddings."""
    rows, distinct = pd.factorize(pd.Series(texts, dtype=str))
    tokens, cut = model.tokenize(distinct.tolist())
    size = QUERIES_A_BATCH[kind_of(model.runtime.device)]
    parts = []
    with progress("Encoding text", len(tokens)) as advance:
        for start in range(0, len(tokens), size):
            parts.append(model.encode_text(tokens[start : start + size]).cpu().numpy())
            advance(len(parts[-1]))
    return _finite(np.concatenate(parts))[rows] if parts else np.empty((0, model.width), np.float32), cut


def _finite(embeddings: np.ndarray) -> np.ndarray:
    if not np.isfinite(embeddings).all():
        raise UserError("The model gives embeddings that are not finite. Try --precision fp32, or a lower --lr.")
    return embeddings
