from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import random_cache, unit

from prvr.cache import open_cache
from prvr.cache.about import SplitAbout
from prvr.cache.file import write_cache
from prvr.model import Scoring
from prvr.model.matching import Stored
from prvr.model.scores import clip_scores
from prvr.search import candidates, ranker, shortlist


def recall(scoring, monkeypatch):
    """The share of the exact ten best of 6,000 clips that is found by scoring only a twentieth of them."""
    cache = random_cache(0, videos=6000, frames=8, width=64, queries=30, scoring=scoring)
    scenes = np.random.default_rng(1).normal(size=(6000, 1, 64)) / 8 + 0.2  # a clip's frames are alike, as are all
    clips = replace(cache.clips, embeddings=unit(cache.clips.embeddings + scenes).astype(np.float16))
    clips = replace(clips, hubness=np.random.default_rng(2).normal(0.2, 0.1, (6000, 8)).astype(np.float32))
    write_cache(Path("a.h5"), replace(cache, about=SplitAbout(fingerprints={"clips": "0" * 16})), [clips], 6000)
    monkeypatch.setattr(shortlist, "EXACT_FRAMES", 10)
    monkeypatch.setattr(candidates, "BEST_FRAME_BUDGET", (300, 1000))
    monkeypatch.setattr(candidates, "WEIGHTED_BUDGET", (300, 8000))
    listed, queries = ranker.Ranker(open_cache("a.h5")), torch.tensor(cache.queries.embeddings).float()
    exact = (
        clip_scores(
            queries,
            Stored(torch.tensor(clips.embeddings).float(), hubs={"frames": torch.tensor(clips.hubness)[..., None]}),
            [listed.scorer],
        )[0]
        .topk(10)
        .indices.tolist()
    )
    return np.mean([len({*best} & {*listed.best(query, 10)[0]}) for query, best in zip(queries, exact)]) / 10


@pytest.mark.parametrize("scoring", [Scoring(top_k=1), Scoring()], ids=str)
def test_the_shortlist_finds_the_best_clips_and_one_of_noise_would_not(scoring, monkeypatch):
    assert recall(scoring, monkeypatch) > 0.95
    build = shortlist._build
    monkeypatch.setattr(
        shortlist,
        "_build",
        lambda clips, rows, advance: build(replace(clips, embeddings=clips.embeddings[:]), rows[::-1], advance),
    )
    next(Path().glob(".*.faiss")).unlink()
    assert recall(scoring, monkeypatch) < 0.2
