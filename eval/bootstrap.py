"""Intervals by resampling videos. A video's queries succeed and fail together, so they are drawn together."""

import numpy as np

from ..common.formats import Json
from .metrics import HIT_NAMES, hits, retrieval_metrics, trivial_recalls
from .tables import Result, retrieval_table

DRAWS = 2000


def resampled_means(values: np.ndarray, video: np.ndarray, seed: int = 0) -> np.ndarray:
    """Values [Q,...] -> their mean in each of the draws, [DRAWS,...]. One seed gives one set of draws."""
    _, video = np.unique(video, return_inverse=True)
    counts = np.bincount(video)
    sums = np.zeros((len(counts), values[0].size))
    np.add.at(sums, video, values.reshape(len(values), -1))
    random, means = np.random.default_rng(seed), []
    for _ in range(DRAWS):
        copies = np.bincount(random.integers(len(counts), size=len(counts)), minlength=len(counts))
        means.append(copies @ sums / (copies @ counts))
    return np.reshape(means, (DRAWS, *values.shape[1:]))


def interval(draws: np.ndarray) -> list:
    """[DRAWS,...] -> the central 95%, as nested lists [...,2]."""
    return np.moveaxis(np.percentile(draws, [2.5, 97.5], axis=0), 0, -1).tolist()


def scored_ranks(ranks: np.ndarray, video: np.ndarray, videos: int, intervals: bool = True, **more: Json) -> Result:
    """Retrieval's metrics of where each query's `video` ranks, with their intervals."""
    result = retrieval_metrics(ranks) | {"videos": videos, "queries": len(ranks), "trivial": trivial_recalls(videos)}
    if intervals:
        result["intervals"] = dict(zip(HIT_NAMES, interval(resampled_means(hits(ranks), video))))
    return Result(result | more, retrieval_table({f"{len(ranks):,} queries": result | more}))
