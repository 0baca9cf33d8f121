"""Tests of what a model sees happen: events against prompts, and true captions against false twins."""

import numpy as np
import pandas as pd
import torch

from ..cache.build import CacheOrPath
from ..cache.contents import Cache
from ..cache.events import event_frames, places_in
from ..common.errors import UserError
from .fitness import fit_to_score, unit_vectors
from .metrics import retrieval_metrics, trivial_recalls
from .ranks import first_right
from .tables import Result, events_table, velociti_table

AT_ONCE = 512
CONTROL = "control"  # VELOCITI's easy test, which its mean leaves out


def event_retrieval(source: CacheOrPath) -> Result:
    """Each event, as the mean of its frames, ranks the distinct prompts; and prefers its own to a verb-swapped one."""
    cache = fit_to_score(source)
    clip, slot = places_in(cache)
    starts = range(0, len(cache.clips.video), AT_ONCE)
    means = np.concatenate([event_frames(cache, slice(at, at + AT_ONCE)).mean(2, dtype=np.float32) for at in starts])
    events = _unit(means[clip, slot], cache)
    own, _ = pd.factorize(cache.queries.table["text"])
    prompts, ranks = _unit(cache.queries.embeddings[np.unique(own, return_index=True)[1]], cache), []
    for start in range(0, len(events), AT_ONCE):
        scores = events[start : start + AT_ONCE] @ prompts.T
        right = own[start : start + AT_ONCE, None] == np.arange(len(prompts))
        ranks.append(first_right(torch.from_numpy(scores), torch.from_numpy(right))[1].numpy())
    twinned = _twinned(cache)
    swaps = {"verb_swap": 100 * float(_prefers_true(cache, events)[twinned].mean()) if twinned.any() else None}
    counts = {"events": len(events), "prompts": len(prompts), "trivial": trivial_recalls(len(prompts))}
    result = retrieval_metrics(np.concatenate(ranks)) | swaps | counts
    return Result(result, events_table({f"{len(events):,} events": result}))


def velociti(source: CacheOrPath) -> Result:
    """Accuracy per test. A video is the mean of its frames before they are normalised."""
    cache = fit_to_score(source)
    twinned, clips = _twinned(cache), cache.clips
    if not twinned.any() or "type" not in cache.queries.table or len(clips.video) != len(cache.videos):
        raise UserError(f"{cache.path} has no tests of true against false captions. Make them with prvr-prep velociti.")
    rows = (slice(start, start + AT_ONCE) for start in range(0, len(clips.video), AT_ONCE))
    videos = _unit(
        np.concatenate([(clips.embeddings[each] * clips.norms[each, :, None]).mean(1) for each in rows]), cache
    )
    right = pd.Series(100.0 * _prefers_true(cache, videos[cache.queries.video]))[twinned]
    tests = right.groupby(cache.queries.table["type"])
    scores = [score for test, score in tests.mean().items() if not str(test).lower().startswith(CONTROL)]
    mean = float(np.mean(scores)) if scores else None
    result = {"accuracy": tests.mean().to_dict(), "mean": mean, "pairs": tests.size().to_dict()}
    return Result(result, velociti_table(result))


def _twinned(cache: Cache) -> np.ndarray:
    table = cache.queries.table
    return (table["false_text"].fillna("") != "").to_numpy() if "false_text" in table else np.zeros(len(table), bool)


def _prefers_true(cache: Cache, visual: np.ndarray) -> np.ndarray:
    return ((cache.queries.embeddings - cache.queries.false_embeddings) * visual).sum(1) > 0


def _unit(vectors: np.ndarray, cache: Cache) -> np.ndarray:
    return unit_vectors(torch.from_numpy(vectors), cache).numpy()
