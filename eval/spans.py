"""From frame scores to moments with a start and an end, and how well those match the annotated ones."""

from typing import NamedTuple

import numpy as np

from .frames import WITHIN_VIDEO_KS, Curves, own_curves, timed_queries
from .gallery import Gallery, Scored, as_gallery
from .metrics import best_iou, first_ranks, recalls
from .tables import Result, moments_table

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
    (spans,), (peaks,) = grow_moments(scores[None], times, span, count, seed)
    return [Moment(start, end, peak) for (start, end), peak in zip(spans.tolist(), peaks.tolist()) if peak >= 0]


def grow_moments(
    scores: np.ndarray, times: np.ndarray, span: tuple[float, float], count: int, seed: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`find_moments` for many queries' scores [Q,frames]: spans [Q,count,2] and peaks [Q,count], then NaN and -1."""
    starts, firsts, frame, counts = np.unique(times, return_index=True, return_inverse=True, return_counts=True)
    held = counts > 1  # it was sampled again, so it was on screen from its start until the next frame's
    edges = np.where(held[1:] | held[:-1], starts[1:], (starts[1:] + starts[:-1]) / 2)
    edges = np.concatenate([[min(span[0], starts[0]) if held[0] else span[0]], edges, [span[1]]])
    left, place = np.maximum.reduceat(scores.astype(float), firsts, axis=1), np.arange(len(starts))
    floor, spans, peaks = (
        left.min(1, keepdims=True),
        np.full((len(left), count, 2), np.nan),
        np.full((len(left), count), -1),
    )
    for number in range(count):
        if not len(rows := np.flatnonzero(left.max(1) > -np.inf)):
            break
        some = left[rows]
        peak = some.argmax(1, keepdims=True) if number or seed is None else np.full((len(rows), 1), frame[seed])
        gains = counts * (some - (floor[rows] + LEVEL * (np.take_along_axis(some, peak, 1) - floor[rows])))
        first, last = place[-1] - _reach(gains[:, ::-1], place[::-1] <= peak), _reach(gains, place >= peak)
        spans[rows, number] = np.stack([edges[first], edges[last + 1]], 1)
        peaks[rows, number] = np.where(frame == peak, scores[rows], -np.inf).argmax(1)
        left[rows] = np.where((place >= first[:, None]) & (place <= last[:, None]), -np.inf, some)
    return spans, peaks


def _reach(gains: np.ndarray, onwards: np.ndarray) -> np.ndarray:
    """In each row, the last of the places `onwards` at which the running sum of their gains is highest."""
    sums = np.where(onwards, np.where(onwards, gains, 0).cumsum(1), -np.inf)
    return gains.shape[1] - 1 - sums[:, ::-1].argmax(1)


def moments_in(curves: Curves, count: int) -> tuple[np.ndarray, np.ndarray]:
    """As `grow_moments`, unless the scorer has moments of its own. Then they are its best that do not overlap."""
    if curves.moments is None:
        return grow_moments(curves.scores, curves.times, curves.span, count)
    (starts, ends), left = curves.moments[0].T, curves.moments[1].copy()
    spans, peaks = np.full((len(left), count, 2), np.nan), np.full((len(left), count), -1)
    for number in range(count):
        if not len(rows := np.flatnonzero(left.max(1) > -np.inf)):
            break
        spans[rows, number] = curves.moments[0][left[rows].argmax(1)]
        start, end = spans[rows, number].T[..., None]
        within = (start <= curves.times) & (curves.times <= end)
        peaks[rows, number] = np.where(within, curves.scores[rows], -np.inf).argmax(1)
        left[rows] = np.where((starts < end) & (start < ends), -np.inf, left[rows])
    return spans, peaks


def predicted_moments(gallery: Gallery, count: int) -> np.ndarray:
    """Each query's moments in its own video [Q,count,2], padded with NaN."""
    spans = np.full((len(gallery.queries), count, 2), np.nan)
    for curves in own_curves(gallery):
        spans[curves.rows] = moments_in(curves, count)[0]
    return spans


def moments(source: Scored) -> Result:
    """Recall at each IoU. Over the corpus, each video in its rank offers its best moment."""
    gallery = as_gallery(source)
    timed = timed_queries(gallery.cache)
    ious = best_iou(predicted_moments(gallery, max(WITHIN_VIDEO_KS)), gallery.cache.queries.windows)[timed]
    ranks = gallery.ranks[timed]
    corpus, within = {}, {}
    for iou in IOUS:
        right = ious >= iou
        corpus[str(iou)] = recalls(np.where(right[:, 0], ranks, np.inf))
        within[str(iou)] = recalls(first_ranks(right), WITHIN_VIDEO_KS)
    counts = {"queries": int(timed.sum()), "queries_without_moment": int((~timed).sum())}
    result = {"corpus": corpus, "within_video": within, "mIoU": 100 * float(ious[:, 0].mean()), **counts}
    return Result(result, moments_table(result))
