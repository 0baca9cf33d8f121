"""Intervals by resampling videos. A video's queries succeed and fail together, so they are drawn together."""

import numpy as np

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
