"""Choose on the training split what words count for beside pictures."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from ..cache.contents import ALL, Cache, Clips
from ..cache.encode import cache_of, clip_batches, encode_clips
from ..cache.provenance import linked
from ..cache.words import encode_words
from ..common.console import progress, say
from ..common.errors import UserError
from ..common.files import read_note, through_link, write_note
from ..common.formats import digest
from ..dataset.folder import Dataset, Split
from ..model.runtime import pick_runtime
from ..model.sentences import SentenceEncoder
from .metrics import RETRIEVAL_KS
from .words import WeightedWords

VIDEOS = 500
WEIGHTS = (0, 0.0125, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def training_weight(
    pictures: Cache, words: Cache, score: str, scores_of: Callable[[Cache], Tensor], device: str
) -> float:
    """The least of those with the best SumR, on a seeded sample. `scores_of` gives a cache's scores [Q,V]."""
    assert words.path and words.data.sentences
    path = (file := through_link(words.path)).with_name(f".{file.name}.weights")
    note, made_of = read_note(path), digest(pictures.about.fingerprints["model"], words.data.sentences, score)
    try:
        train = _sample(Dataset(linked(pictures, "shards") or "").split("train"))
        if train.lines is None or train.lines.empty or pictures.data.imported or pictures.adapter.reads_whole_videos:
            raise UserError("That takes its subtitles, and a model that can encode its frames.")
    except UserError as cause:
        if made_of in note:
            return note[made_of]["weight"]
        raise UserError(
            f"The weight of words cannot be chosen on the training split. {cause} Or give --weight."
        ) from None
    data = digest(train.fingerprints(), np.asarray(train.lines).tolist())
    if note.get(made_of, {}).get("data") != data:
        say(f"Choosing the weight of words on {len(train.videos):,} training videos.")
        runtime, parts = pick_runtime(device), []
        model = pictures.adapter.build().place(runtime)
        with progress("Encoding clips", len(train.clips)) as advance:
            for part in encode_clips(model, train, clip_batches(train)):
                parts.append(part)
                advance(len(part.video))
        seen = scores_of(
            replace(cache_of(model, train, pictures.adapter), clips=Clips.joined(parts), bank=pictures.bank)
        )
        said = WeightedWords(encode_words(train, SentenceEncoder(words.data.sentences, runtime), []), runtime.device, 1)
        said, own = said.of_videos(slice(0, len(train.videos)), ALL), train.queries["video"].to_numpy()
        note[made_of] = {"data": data, "weight": max(WEIGHTS, key=lambda each: _recalled(seen + each * said, own))}
        write_note(path, note)
    return note[made_of]["weight"]


def _recalled(scores: Tensor, own: np.ndarray) -> int:
    ranks = (scores >= scores[range(len(own)), own.tolist()][:, None]).sum(1)
    return sum(int((ranks <= k).sum()) for k in RETRIEVAL_KS)


def _sample(split: Split) -> Split:
    kept = np.sort(np.random.default_rng(0).permutation(len(split.videos))[:VIDEOS])

    def of_those(table: pd.DataFrame) -> pd.DataFrame:
        rows = table.loc[table["video"].isin(kept)].reset_index(drop=True)
        return rows.assign(video=np.searchsorted(kept, rows["video"]))

    videos, events = (
        split.videos.iloc[kept].reset_index(drop=True),
        None if split.events is None else of_those(split.events),
    )
    return replace(split, videos=videos, queries=of_those(split.queries), clips=of_those(split.clips), events=events)
