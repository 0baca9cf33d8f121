"""From frame scores to moments with a start and an end, and how well those match the annotated ones."""

from typing import NamedTuple

import numpy as np

from ..common.formats import Json
from .frames import WITHIN_VIDEO_KS, own_curves, timed_queries
from .gallery import Gallery, Scored, as_gallery
from .metrics import best_iou, recalls

IOUS = (0.3, 0.5, 0.7)
LEVEL = 0.5  # how far from the lowest score to the peak a frame must be to count towards a moment


class Moment(NamedTuple):
    start: float
    end: float
    peak: int  # the index of its best frame


def find_moments(
    scores: np.ndarray, times: np.ndarray, span: tuple[float, float], count: int, seed: int | None = None
) -> list[Moment]:
    """Up to `count` moments that do not overlap, from frames' scores and their ascending times.

    Each grows from the best frame left (the first from frame `seed`, if given), on each side as far as the frames
    are on balance above a level. A dip of a frame or two so does not cut it.
    """
    starts, firsts, frame, counts = np.unique(times, return_index=True, return_inverse=True, return_counts=True)
    held = counts > 1  # it was sampled again, so it was on screen from its start until the next frame's
    edges = np.where(held[1:] | held[:-1], starts[1:], (starts[1:] + starts[:-1]) / 2)
    edges = np.concatenate([[min(span[0], starts[0]) if held[0] else span[0]], edges, [span[1]]])
    left = np.maximum.reduceat(scores.astype(float), firsts)
    peak, floor, moments = int(left.argmax() if seed is None else frame[seed]), left.min(), []
    while len(moments) < count and left[peak] > -np.inf:
        gains = counts * (left - (floor + LEVEL * (left[peak] - floor)))
        first, last = peak - _reach(gains[peak::-1]), peak + _reach(gains[peak:])
        best = firsts[peak] + scores[firsts[peak] : firsts[peak] + counts[peak]].argmax()
        moments.append(Moment(float(edges[first]), float(edges[last + 1]), int(best)))
        left[first : last + 1] = -np.inf
        peak = int(left.argmax())
    return moments


def _reach(gains: np.ndarray) -> int:
    """The last place at which the running sum is highest."""
    return len(gains) - 1 - int(gains.cumsum()[::-1].argmax())


def predicted_moments(gallery: Gallery, count: int) -> np.ndarray:
    """Each query's moments in its own video [Q,count,2], padded with NaN."""
    spans = np.full((len(gallery.queries), count, 2), np.nan)
    for curves in own_curves(gallery):
        for row, scores in zip(curves.rows, curves.scores):
            found = find_moments(scores, curves.times, curves.span, count)
            spans[row, : len(found)] = [moment[:2] for moment in found]
    return spans


def moments(source: Scored) -> Json:
    """Recall at each IoU. Over the corpus, each video in its rank offers its best moment."""
    gallery = as_gallery(source)
    timed = timed_queries(gallery.cache)
    ious = best_iou(predicted_moments(gallery, max(WITHIN_VIDEO_KS)), gallery.cache.queries.windows)[timed]
    ranks = gallery.ranks[timed]
    corpus, within = {}, {}
    for iou in IOUS:
        right = ious >= iou
        corpus[str(iou)] = recalls(np.where(right[:, 0], ranks, np.inf))
        within[str(iou)] = recalls(np.where(right.any(1), right.argmax(1) + 1, np.inf), WITHIN_VIDEO_KS)
    counts = {"queries": int(timed.sum()), "queries_without_moment": int((~timed).sum())}
    return {"corpus": corpus, "within_video": within, "mIoU": 100 * float(ious[:, 0].mean()), **counts}
