"""From a query's best clips to moments with a start and an end."""

import math
from collections import defaultdict

import numpy as np

from ..eval.spans import find_moments
from .hits import Hit
from .hubs import WEAK_BELOW, strength
from .queries import Query
from .ranker import Ranker

CONTEXT_FRAMES, MAX_CONTEXT_FRAMES = 32, 2048  # how far to each side of its clip a moment is looked for
FLAT = 0.01  # scores that differ by less show one unchanging picture
CLIPS_A_RESULT, MAX_CLIPS_A_RESULT = 4, 256  # looked at, as neighbouring clips merge


class Moments:
    def __init__(self, ranker: Ranker, ids: list[str]) -> None:
        self.ranker, self.cache, self.ids = ranker, ranker.cache, ids

    def best(self, query: Query, top: int, videos: np.ndarray | None) -> list[Hit]:
        """`videos` [V] says in which to look."""
        count, within = CLIPS_A_RESULT * (top + 1), None if videos is None else videos[self.cache.clips.video]
        while True:
            rows, scores = self.ranker.best(query.vector, count, within, query.worded)
            hits = self._distinct_moments(query, rows, scores, top)
            if len(hits) == top or len(rows) < count or count >= MAX_CLIPS_A_RESULT * top:
                return hits
            count *= CLIPS_A_RESULT

    def _distinct_moments(self, query: Query, rows: list[int], scores: list[float], top: int) -> list[Hit]:
        hits, taken = [], defaultdict[str, list[Hit]](list)
        for clip, score in zip(rows, scores):
            video, (start, end) = self.ids[self.cache.clips.video[clip]], self.cache.clips.spans[clip]
            if any(better.start <= start and end <= better.end for better in taken[video]):
                continue
            hit = self._moment(query, clip, score)
            # The better one keeps its edges: a weaker peak has a lower level, and would only blur them.
            if any(map(hit.touches, taken[video])):
                continue
            taken[video].append(hit)
            if not (query.origin and query.origin[0] == video and hit.start <= query.origin[1] <= hit.end):
                hits.append(hit)
            if len(hits) == top:
                break
        return hits

    def _moment(self, query: Query, clip: int, score: float) -> Hit:
        """It is looked for near its clip, and further out for as long as it reaches the edge of what was looked at."""
        clips = self.cache.clips
        video, frames = int(clips.video[clip]), clips.times.shape[1]
        whole, reach = clips.of_video(video), math.ceil(CONTEXT_FRAMES / frames)
        while True:
            around = slice(max(whole.start, clip - reach), min(whole.stop, clip + reach + 1))
            scores, times, order = self.curve(query, around)
            seed = int(np.where(order // frames == clip - around.start, scores, -np.inf).argmax())
            (found,) = find_moments(scores, times, span := clips.span(around), 1, seed)
            cut_off = (found.start <= span[0] and around.start > whole.start) or (
                found.end >= span[1] and around.stop < whole.stop
            )
            if not (cut_off or np.ptp(scores) < FLAT) or around == whole or reach * frames >= MAX_CONTEXT_FRAMES:
                weak = self._is_weak(query, clip, int(order[seed]) % frames)
                start, end = round(found.start, 3), round(found.end, 3)
                return Hit(self.ids[video], start, end, score, float(times[found.peak]), weak)
            reach *= 4

    def _is_weak(self, query: Query, clip: int, frame: int) -> bool:
        if not (query.worded and self.cache.library and len(self.cache.bank)):
            return False
        best = self.cache.clips.embeddings[clip, frame][None]
        return strength(best, query.vector.numpy()[None], self.cache.bank).item() < WEAK_BELOW

    def curve(self, query: Query, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each frame's score, its time, and its place in these clips end to end."""
        order, times = self.cache.clips.in_order(rows)
        return self.ranker.curves(query.vector, rows, query.worded).flatten().numpy()[order], times, order
