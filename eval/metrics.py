"""Metrics as pure functions of ranks. A rank counts from 1, and is infinite where nothing is right."""

from collections.abc import Iterable

import numpy as np

RETRIEVAL_KS = (1, 5, 10, 100)

# Scores this close are tied, and a tie counts against the query. Two matrix products of other shapes round
# one score differently by about 1e-7, which must not decide between two copies of a video.
TIE = 1e-6


def recalls(ranks: np.ndarray, ks: Iterable[int] = RETRIEVAL_KS) -> dict[str, float]:
    """The percentage of ranks up to each K."""
    return {f"R@{k}": 100 * float(np.mean(ranks <= k)) for k in ks}


def retrieval_metrics(ranks: np.ndarray) -> dict[str, float]:
    recall = recalls(ranks)
    return recall | {
        "SumR": sum(recall.values()),
        "MdR": float(np.median(ranks)),
        "MnR": float(np.mean(ranks)),
    }


def inside(times: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Which times [...,T] lie in any of the windows [...,W,2]. A frame that starts as a window ends does not."""
    starts, ends = windows[..., None, :, 0], windows[..., None, :, 1]
    return np.asarray(((times[..., None] >= starts) & (times[..., None] < ends)).any(-1))
