"""A split's timed text as a cache of its own, beside that of its frames. Each line stands where a frame would."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..common.backbones import IMPORTED
from ..common.console import progress, say
from ..common.errors import UserError
from ..common.files import exclusive, link, through_link
from ..common.formats import differences, digest
from ..dataset.folder import Dataset, Split
from ..model.adapter import Adapter
from ..model.identity import model_fingerprint
from ..model.run_folder import only_run, shards_of
from ..model.runtime import pick_runtime
from ..model.sentences import SENTENCE_MODEL, SentenceEncoder, resolve_sentence_model
from ..model.spec import plain_clip
from ..model.words import passages, window_vectors
from .about import SplitAbout
from .contents import Cache, Clips, Queries
from .file import open_cache, write_cache
from .provenance import linked
from .source import training_queries

MOST_LINES = 128  # in a clip


def words_cache(
    cache: str | Path = "feats.h5",
    *,
    shards: str | Path | None = None,
    run: Path | None = None,
    split: str | None = None,
    sentences: str | None = None,
    overwrite: bool = False,
    device: str | None = None,
) -> Cache:
    """Open NAME.words.h5 for the cache NAME.h5, which need not exist, after building it or bringing it up to date."""
    named = open_cache(cache) if Path(cache).exists() else None
    path = Path(cache) if named and named.lines is not None else Path(cache).with_suffix(".words.h5")
    old = open_cache(path) if path.exists() else None
    known, data = named or old, None
    split = split or (known.data.split if known else "val")
    if not (shards or known) or (run and not shards):
        shards = shards_of(run or only_run())
    if shards or not (known and old):
        if not (place := shards or (known and linked(known, "shards"))):
            raise UserError("Name the dataset that has the timed text with --shards.")
        data = Dataset(place, manifest_only=True).split(split)
    else:
        with suppress(UserError):  # on a laptop, the cache is all that there is
            data = Dataset(linked(known, "shards") or "", manifest_only=True).split(split)
    if old and old.lines is None:
        raise UserError(f"{path} is in the way of the cache of timed text. Rename it.")
    earlier = old and old.data.sentences
    name = resolve_sentence_model(sentences) if sentences else earlier or SENTENCE_MODEL
    wanted = {"split": split, "sentences": name} | ({"dataset": data.dataset.name} if data else {})
    changed = differences(vars(old.data), wanted) if old else []
    if changed and not (overwrite and data):
        raise UserError(
            f"{path} was made from something else ({changed[0]}). Pass --overwrite, or name another --cache."
        )
    if old and (data is None or (not changed and _fingerprints(data).items() <= old.about.fingerprints.items())):
        return old
    assert data
    _lines_of(data)
    say(f"Building {path} with {name}.")
    with exclusive(path):
        made = encode_words(data, SentenceEncoder(name, pick_runtime(device)), training_queries(data.dataset, data))
        about = replace(made.data, shards=link(data.dataset.folder, through_link(path).parent))
        write_cache(path, replace(made, about=about), [made.clips], len(made.clips.video))
    return open_cache(path)


def encode_words(split: Split, encoder: SentenceEncoder, bank: list[str]) -> Cache:
    """Vectors get one more number. Only the one empty line of a video without words has it, and so matches nothing."""
    lines, videos = _lines_of(split), split.video_table
    wordless = np.setdiff1d(np.arange(len(videos)), lines["video"])
    empty = pd.DataFrame({"video": wordless, "start": 0.0, "end": 0.0, "text": ""})
    lines = pd.concat([lines, *[empty] * bool(len(empty))]).sort_values("video", kind="stable", ignore_index=True)
    texts = [*lines["text"], *split.queries["text"], *bank]
    with progress("Encoding timed text", len(texts)) as advance:
        vectors = np.pad(encoder(texts, advance), ((0, 0), (0, 1)))
    of_lines, of_queries, of_bank = np.split(vectors, [len(lines), len(texts) - len(bank)])
    of_lines[lines["text"] == ""] = np.arange(encoder.width + 1) == encoder.width
    videos = videos.assign(duration=videos["duration"].fillna(lines.groupby("video")["end"].max().clip(1)))
    adapter, benchmark = Adapter(plain_clip(f"{IMPORTED}{encoder.name}")), split.dataset.benchmark
    about = SplitAbout(
        **split.describe(),
        **benchmark.stored(),
        precision=encoder.runtime.precision,
        fingerprints={"model": model_fingerprint(adapter), **_fingerprints(split)},
        imported=True,
        sentences=encoder.name,
    )
    clips = _clips(lines, window_vectors(of_lines, passages_of(lines)), videos["duration"].to_numpy())
    return Cache(
        adapter, videos, clips, Queries(split.query_table, split.windows, of_queries), of_bank, about, lines=lines
    )


def passages_of(lines: pd.DataFrame) -> np.ndarray:
    return passages(*(lines[name].to_numpy() for name in ("video", "start", "end")))


def _lines_of(split: Split) -> pd.DataFrame:
    if split.lines is None or split.lines.empty:
        raise UserError(
            f"{split.dataset.folder} has no timed text for {split.name}. Add it with prvr-prep --subtitles."
        )
    return split.lines


def _fingerprints(split: Split) -> dict[str, str]:
    lines = digest(_lines_of(split).to_json(orient="values"), split.video_table.to_json(orient="values"))
    return {"text": split.fingerprints()["text"], "frames": lines, "clips": lines}


def _clips(lines: pd.DataFrame, vectors: np.ndarray, durations: np.ndarray) -> Clips:
    video = lines["video"].to_numpy()
    counts, place = np.bincount(video), lines.groupby("video").cumcount().to_numpy()
    size = min(MOST_LINES, counts.max())
    firsts = np.flatnonzero(place % size == 0)
    lengths = np.diff(firsts, append=len(lines))
    rows = firsts[:, None] + np.minimum(np.arange(size), lengths[:, None] - 1)
    # Equal times would mean one picture that stays on screen.
    times = np.minimum((lines["start"] + lines["end"]).to_numpy() / 2, durations[video] - 0.01) + 1e-7 * place
    starts = np.where(place[firsts] == 0, 0, (times[firsts] + times[firsts - 1]) / 2)
    ends = np.where(np.diff(video[firsts], append=-1) != 0, durations[video[firsts]], np.roll(starts, -1))
    arrays = np.stack([starts, ends], 1), times[rows], np.ones(rows.shape, np.float32), vectors.astype(np.float16)[rows]
    return Clips(video[firsts], *arrays, padding=size - lengths if (lengths < size).any() else None)
