"""Metrics as pure functions of ranks. A rank counts from 1, and is infinite where nothing is right."""

from collections.abc import Iterable
from typing import Any

import numpy as np

RETRIEVAL_KS = (1, 5, 10, 100)
HIT_NAMES = (*(f"R@{k}" for k in RETRIEVAL_KS), "SumR")


def recalls(ranks: np.ndarray, ks: Iterable[int] = RETRIEVAL_KS) -> dict[str, float]:
    """The percentage of ranks up to each K."""
    return {f"R@{k}": 100 * float(np.mean(ranks <= k)) for k in ks}


def retrieval_metrics(ranks: np.ndarray) -> dict[str, Any]:
    """The median and the mean are None where a list that ends early leaves them unknown."""
    recall, middles = recalls(ranks), {"MdR": float(np.median(ranks)), "MnR": float(np.mean(ranks))}
    return recall | {"SumR": sum(recall.values())} | {name: x if x < np.inf else None for name, x in middles.items()}


def first_ranks(right: np.ndarray, counted: np.ndarray | None = None) -> np.ndarray:
    """The place of the first `right` item in each ranked list [Q,K], among those that are `counted`."""
    places = (np.ones_like(right) if counted is None else counted).cumsum(1)
    return np.where(right, places, np.inf).min(1)


def hits(ranks: np.ndarray) -> np.ndarray:
    """[...,Q] -> [...,Q,5]: what each query adds to the metrics in HIT_NAMES, which are its means."""
    each = 100.0 * (ranks[..., None] <= np.array(RETRIEVAL_KS))
    return np.concatenate([each, each.sum(-1, keepdims=True)], -1)


def trivial_recalls(videos: int) -> list[str]:
    return [f"R@{k}" for k in RETRIEVAL_KS if k >= videos]


def covered_seconds(windows: np.ndarray) -> np.ndarray:
    """The length of the union of each row's windows [Q,W,2]."""
    starts, ends = np.sort(windows, axis=1).transpose(2, 0, 1)
    starts[:, 1:] = np.maximum(starts[:, 1:], ends[:, :-1])
    return np.nansum(ends - starts, axis=1)


def best_iou(spans: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Each of the spans [Q,K,2] against the best of its row's windows [Q,W,2]. Padding gives 0."""
    ours, theirs = spans[:, :, None], windows[:, None]
    low, high = np.minimum(ours, theirs), np.maximum(ours, theirs)
    return np.nan_to_num((low[..., 1] - high[..., 0]) / (high[..., 1] - low[..., 0])).max(-1, initial=0)


def held_until(times: np.ndarray, end: float) -> np.ndarray:
    """When each frame leaves the screen, as far as ascending `times` show it.

    A frame that was sampled more than once stays until the next that was sampled. Any other counts as an instant.
    """
    first, after = np.searchsorted(times, times), np.searchsorted(times, times, "right")
    return np.where(after - first > 1, np.append(times, end)[after], times)


def inside(times: np.ndarray, end: float, windows: np.ndarray) -> np.ndarray:
    """Which of a video's frames [T] are on screen in any of the windows [...,W,2], which leave out their ends."""
    starts, ends, until = windows[..., None, :, 0], windows[..., None, :, 1], held_until(times, end)[:, None]
    return np.asarray((((times[:, None] >= starts) | (until > starts)) & (times[:, None] < ends)).any(-1))
