"""`import_features`: other tools' feature files, beside a dataset's manifest, as a cache."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ...common.backbones import IMPORTED
from ...common.console import progress, say
from ...common.errors import UserError, listing
from ...common.files import exclusive, link, through_link
from ...common.formats import Json, differences, digest
from ...common.settings import checked
from ...common.threads import read_ahead
from ...dataset.folder import Dataset, Split
from ...model.adapter import Adapter
from ...model.identity import model_fingerprint
from ...model.spec import Scoring, plain_clip
from ..about import SplitAbout
from ..contents import Cache, Clips, Queries
from ..file import open_cache, write_cache
from ..source import BANK_SIZE
from .finding import home_of, query_keys, text_store, video_keys, video_store
from .stores import Store
from .trees import exported_about

MOST_FRAMES = 128  # in a clip
VALUES_A_PART = 1 << 22
FLOAT16_MAX = float(np.finfo(np.float16).max)


def import_features(
    features: str | Path,
    shards: str | Path,
    cache: str | Path = "feats.h5",
    *,
    split: str = "val",
    text: str | Path | None = None,
    name: str | None = None,
    fps: float | None = None,
    allow_missing: bool = False,
    overwrite: bool = False,
) -> Cache:
    """Write one split's cache, and open it. The options are `prvr-cache import`'s."""
    if fps is not None and not 0 < fps < np.inf:
        raise UserError(f"--fps is {fps:g}. Give the rows a second, above zero.")
    data = Dataset(shards, manifest_only=True).split(split)
    with exclusive(path := Path(cache)):
        _import(path, data, video_store(Path(features)), text, name, fps, allow_missing, overwrite)
    return open_cache(path)


def _import(
    path: Path,
    whole: Split,
    videos: Store,
    text: str | Path | None,
    name: str | None,
    fps: float | None,
    allow_missing: bool,
    overwrite: bool,
) -> None:
    dataset = whole.dataset
    width = videos.video(next(iter(videos.keys))).shape[1] if videos.keys else 0
    texts = text_store(Path(text) if text else None, videos, width)
    data, of_videos, of_queries = _matched(whole, videos, texts, allow_missing)
    exported, first = exported_about(home_of(videos)), texts.text(of_queries[0])
    name = name or exported.get("model") or f"{videos.path.stem} with {texts.path.stem}"
    fps, scoring = fps or exported.get("fps"), checked(Scoring, exported.get("scoring", {"top_k": 1}))
    adapter = Adapter(replace(plain_clip(f"{IMPORTED}{name}"), scoring=scoring))

    lengths = np.array([videos.length(key) for key in of_videos])
    frames = exported.get("frames") or _frames_a_clip(dataset, videos)
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in videos.files() + texts.files()]
    prints = {"model": model_fingerprint(adapter), "text": whole.fingerprints()["text"]}
    prints |= dict.fromkeys(["frames", "clips"], digest(stamps, of_videos, of_queries, fps))
    one_space = first.pooled is not None and len(first.pooled) == width
    about = SplitAbout(
        **_described(whole, data),
        **dataset.benchmark.stored(),
        pooling=dataset.benchmark.pooling,
        shards=link(dataset.folder, through_link(path).parent),
        fingerprints=prints,
        fps=fps,
        imported=True,
        one_space=one_space,
    )
    if path.exists() and _is_up_to_date(open_cache(path), about, overwrite):
        say(f"Nothing left to do: {path} has these features.")
        return
    say(f"Importing {len(lengths):,} videos from {videos.path}, and {len(of_queries):,} queries from {texts.path}.")
    table = _videos(data, lengths, fps)
    vectors = np.empty((len(of_queries), len(_vector(*first))), np.float32)
    bank = _bank(dataset, whole.name, videos, texts) if one_space else np.empty((0, 0))
    result = Cache(adapter, table, Clips.none(), Queries(data.query_table, data.windows, vectors), bank, about)
    steps = np.full(len(lengths), 1 / fps) if fps else table["duration"].to_numpy() / lengths
    parts = _clips(videos, of_videos, lengths, steps, frames, width)
    clips = int(np.ceil(lengths / frames).sum())
    write_cache(path, result, parts, clips, _tokens(texts, of_queries, vectors), sparse=True)


def _matched(split: Split, videos: Store, texts: Store, allow_missing: bool) -> tuple[Split, list[str], list[str]]:
    """The part of the split that has features, and the keys of its videos and of its queries."""
    of_videos = video_keys(split.videos["video_id"], videos, split.dataset.benchmark.id_prefix)
    of_queries = query_keys(split.query_table, of_videos, texts)
    has_video = np.array([bool(key and videos.length(key)) for key in of_videos] + [True])  # the last is for -1
    wanted, has_text = has_video[split.queries["video"]], np.array(list(map(bool, of_queries)))
    lacking = {
        f"of {len(split.videos):,} videos are not in {videos.path}": split.videos["video_id"][~has_video[:-1]],
        f"of {len(split.queries):,} queries are not in {texts.path}": split.queries["query_id"][wanted & ~has_text],
    }
    kept = wanted & has_text
    for (problem, ids), store in zip(lacking.items(), (videos, texts)):
        if len(ids) and not (allow_missing and kept.any()):
            raise UserError(
                f"{len(ids):,} {problem}:\n{listing(ids)}\nIts ids look like '{next(iter(store.keys), '')}'. "
                "Check that --shards and --split are those of these features, or pass --allow-missing."
            )
        if len(ids):
            say(f"{len(ids):,} {problem}. Going without them:\n{listing(ids)}")
    rows = np.append(np.cumsum(has_video[:-1]) - 1, -1)
    queries = split.queries[kept].reset_index(drop=True)
    part = replace(
        split,
        videos=split.videos[has_video[:-1]].reset_index(drop=True),
        queries=queries.assign(video=rows[queries["video"]]),
    )
    return (
        part,
        [str(key) for key, has in zip(of_videos, has_video) if has],
        [str(k) for k, has in zip(of_queries, kept) if has],
    )


def _described(whole: Split, data: Split) -> Json:
    described, lost = whole.describe(), len(whole.queries) - len(data.queries)
    protocol = described["protocol"] + f", without {lost:,} of its queries" * bool(lost)
    return described | {"videos": len(data.videos), "protocol": protocol, "damaged_videos": 0}


def _frames_a_clip(dataset: Dataset, store: Store) -> int:
    """The same for every split, so that a method can train on one and be scored on another."""
    ids = pd.concat([dataset.split(name).videos["video_id"] for name in dataset.info["splits"]]).drop_duplicates()
    longest = 1
    for key in filter(None, video_keys(ids, store, dataset.benchmark.id_prefix)):
        if (longest := max(longest, store.length(key))) >= MOST_FRAMES:
            return MOST_FRAMES
    return longest


def _is_up_to_date(old: Cache, about: SplitAbout, overwrite: bool) -> bool:
    def identity(each: SplitAbout) -> Json:
        return {"dataset": each.dataset, "split": each.split, "model": each.fingerprints.get("model")}

    if (changed := differences(identity(old.data), identity(about))) and not overwrite:
        raise UserError(
            f"{old.path} was made from something else:\n{listing(changed)}\n"
            "Pass --overwrite to replace it, or name another --cache."
        )
    return not (changed or overwrite) and old.about.fingerprints == about.fingerprints


def _videos(data: Split, lengths: np.ndarray, fps: float | None) -> pd.DataFrame:
    """Features carry no times. Without a duration or a rate a row counts as a second, which only moments mind."""
    table = data.video_table
    unknown = table["duration"].isna().to_numpy()
    if not fps and (unknown[data.queries["video"]] & ~np.isnan(data.windows[:, 0, 0])).any():
        raise UserError(
            f"{data.dataset.folder} has moments, but no durations by which to place the features in time. "
            "Give the features' rows a second with --fps."
        )
    if "content" not in table:  # so that a run still knows what it was trained on
        table["content"] = [digest(data.dataset.benchmark.name, data.dataset.name, name) for name in table["id"]]
    return table.assign(duration=np.where(unknown, lengths / (fps or 1), table["duration"]))


def _clips(
    store: Store, keys: list[str], lengths: np.ndarray, steps: np.ndarray, frames: int, width: int
) -> Iterator[Clips]:
    def read(videos: np.ndarray) -> Clips:
        counts = -(-lengths[videos] // frames)
        video, firsts = np.repeat(videos, counts), frames * (np.cumsum(counts) - counts)
        embeddings = torch.empty(len(video) * frames, width, dtype=torch.float16)
        norms = torch.zeros(len(embeddings))
        for each, first in zip(videos, firsts):
            rows = slice(first, first + lengths[each])
            _normalise(store.video(keys[each]), embeddings[rows], norms[rows], f"{store.path}, {keys[each]}")
        place = (np.arange(len(norms)) - np.repeat(firsts, counts * frames)).reshape(-1, frames)
        real, step = np.minimum(place, lengths[video, None] - 1), steps[video, None]
        spans, padding = (real[:, [0, -1]] + [0, 1]) * step, (place - real)[:, -1]
        arrays = norms.view(-1, frames).numpy(), embeddings.view(-1, frames, width).numpy()
        return Clips(video, spans, (real + 0.5) * step, *arrays, padding=padding if (lengths % frames).any() else None)

    sizes = np.cumsum(-(-lengths // frames) * frames * width) // VALUES_A_PART
    groups = np.split(np.arange(len(keys)), np.flatnonzero(np.diff(sizes)) + 1)
    with progress("Importing videos", len(keys)) as advance:
        for group, part in zip(groups, read_ahead(read, groups)):
            yield part
            advance(len(group))


def _normalise(features: np.ndarray, embeddings: torch.Tensor, norms: torch.Tensor, where: str) -> None:
    """A row of zeros keeps its length of zero, and gets an arbitrary direction."""
    rows = torch.from_numpy(features)
    if rows.shape != embeddings.shape:
        raise UserError(f"{where} is {rows.shape[1]} wide, and others are {embeddings.shape[1]}. Extract it again.")
    torch.linalg.vector_norm(rows, dim=1, out=norms)
    if not norms.sum().isfinite():
        raise UserError(f"{where} holds numbers that are not finite. Extract it again.")
    embeddings.copy_(rows.mul_(1 / norms[:, None]))
    if not norms.all():
        embeddings[norms == 0] = rows.shape[1] ** -0.5


def _tokens(store: Store, keys: list[str], vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Each query's token features, if the store has those. On the way, it fills in their `vectors`."""
    widths = None if (first := store.text(keys[0]).tokens) is None else first.shape[1]
    with progress("Importing queries", len(keys)) as advance:
        for row, key in enumerate(keys):
            tokens, pooled = store.text(key)
            tokens = pooled[None] if widths and tokens is None and pooled is not None else tokens  # of one token
            vector = _vector(tokens, pooled)
            if len(vector) != vectors.shape[1] or (tokens is not None and tokens.shape[1] != widths):
                raise UserError(f"{store.path}, {key} is not as wide as the other queries. Extract it again.")
            if not (np.isfinite(vector).all() and (tokens is None or abs(tokens).max() <= FLOAT16_MAX)):
                raise UserError(f"{store.path}, {key} is empty, all zeros, too large or not finite. Extract it again.")
            vectors[row] = vector
            yield from [] if tokens is None else [tokens]
            advance(1)


def _vector(tokens: np.ndarray | None, pooled: np.ndarray | None) -> np.ndarray:
    vector = np.sum(tokens, 0) if pooled is None else pooled  # pyright: ignore
    with np.errstate(invalid="ignore"):
        return vector / np.linalg.norm(vector)


def _bank(dataset: Dataset, split: str, videos: Store, texts: Store) -> np.ndarray:
    if split == "train" or "train" not in dataset.info["splits"]:
        return np.empty((0, 0))
    train = dataset.split("train")
    of_videos = video_keys(train.videos["video_id"], videos, dataset.benchmark.id_prefix)
    keys = pd.Series(query_keys(train.query_table, of_videos, texts), dtype=object).dropna()
    sample = keys.sample(min(len(keys), BANK_SIZE), random_state=0)
    return np.array([_vector(*texts.text(key)) for key in sample]) if len(sample) else np.empty((0, 0))
