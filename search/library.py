"""Open a library or a dataset's cache, and find moments in it by a sentence."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..cache.contents import Cache
from ..cache.file import open_cache
from ..common.errors import UserError
from ..eval.spans import find_moments
from ..manifests.records import MAX_QUERY_CHARACTERS
from ..model.clip import VideoCLIP
from ..model.runtime import pick_runtime
from .hubs import everyday_bank, frame_hubness
from .ranker import Ranker
from .shortlist import needs_shortlist

MAX_RESULTS = 1000
CONTEXT_FRAMES, MAX_CONTEXT_FRAMES = 32, 2048  # how far to each side of its clip a moment is looked for
FLAT = 0.01  # scores that differ by less show one unchanging picture
CLIPS_A_RESULT, MAX_CLIPS_A_RESULT = 4, 256  # looked at, as neighbouring clips merge


@dataclass(frozen=True)
class Hit:
    video: str  # the file's path; in a dataset's cache, the video's id
    start: float
    end: float
    score: float
    peak: float  # when its best frame is shown


class Library:
    """A snapshot of a cache. Sentences are encoded on the CPU, where one takes a few milliseconds."""

    def __init__(self, cache: Cache, model: VideoCLIP | None = None) -> None:
        self.cache, self.model = cache, model or cache.adapter.build()
        if model is None:
            del self.model.image
            self.model.place(pick_runtime("cpu"), lazy_words=True)
        if cache.library and cache.clips.hubness is None and not needs_shortlist(cache):  # as version 0.1.0 made it
            hubness = frame_hubness(cache.clips.embeddings, everyday_bank(self.model))
            self.cache = cache = replace(cache, clips=replace(cache.clips, hubness=hubness))
        self.ranker = Ranker(cache)
        self.rows = {name: row for row, name in enumerate(cache.videos["id"])}
        self.ids = list(self.rows)

    @torch.no_grad()
    def embed(self, text: str) -> Tensor:
        if not 0 < len(text.strip()) <= MAX_QUERY_CHARACTERS:
            raise UserError(
                f"A query takes 1 to {MAX_QUERY_CHARACTERS:,} characters. Describe the moment in a sentence."
            )
        return self.model.encode_text(self.model.tokenize([text])[0])[0]

    def search(self, query: str | Tensor, top: int = 10) -> list[Hit]:
        """The best moments. Those of one video that overlap or touch count as one."""
        if not 1 <= top <= MAX_RESULTS:
            raise UserError(f"--top is {top}. Ask for 1 to {MAX_RESULTS:,} results.")
        vector, count = self.embed(query) if isinstance(query, str) else query, CLIPS_A_RESULT * top
        while True:
            hits: list[Hit] = []
            for clip, score in zip(*self.ranker.best(vector, count)):
                if any(self._holds(better, clip) for better in hits):
                    continue
                hit = self._moment(vector, clip, score)
                # The better one keeps its edges: a weaker peak has a lower level, and would only blur them.
                if not any(_same_moment(hit, better) for better in hits):
                    hits.append(hit)
                if len(hits) == top:
                    return hits
            if count >= min(len(self.cache.clips.video), MAX_CLIPS_A_RESULT * top):
                return hits
            count *= CLIPS_A_RESULT

    def timeline(self, query: Tensor, video: str, points: int = 80) -> list[list[float]]:
        """[time, score] pairs over a whole video, each the best frame of its stretch."""
        scores, times, _ = self._curve(query, self.cache.clips.of_video(self.rows[video]))
        stretches = np.array_split(np.arange(len(times)), min(points, len(times)))
        return [
            [float(times[best]), round(float(scores[best]), 4)] for best in (s[scores[s].argmax()] for s in stretches)
        ]

    def file(self, video: str) -> Path | None:
        """Only what was indexed has one."""
        return Path(video) if self.cache.library and video in self.rows else None

    def _holds(self, hit: Hit, clip: int) -> bool:
        start, end = self.cache.clips.spans[clip]
        return hit.video == self.ids[self.cache.clips.video[clip]] and hit.start <= start and end <= hit.end

    def _moment(self, query: Tensor, clip: int, score: float) -> Hit:
        """It is looked for near its clip, and further out for as long as it reaches the edge of what was looked at."""
        clips = self.cache.clips
        video, frames = int(clips.video[clip]), clips.times.shape[1]
        whole, reach = clips.of_video(video), math.ceil(CONTEXT_FRAMES / frames)
        while True:
            around = slice(max(whole.start, clip - reach), min(whole.stop, clip + reach + 1))
            scores, times, clip_of = self._curve(query, around)
            seed = int(np.where(clip_of == clip - around.start, scores, -np.inf).argmax())
            (found,) = find_moments(scores, times, span := clips.span(around), 1, seed)
            cut_off = (found.start <= span[0] and around.start > whole.start) or (
                found.end >= span[1] and around.stop < whole.stop
            )
            if not (cut_off or np.ptp(scores) < FLAT) or around == whole or reach * frames >= MAX_CONTEXT_FRAMES:
                return Hit(self.ids[video], round(found.start, 3), round(found.end, 3), score, float(times[found.peak]))
            reach *= 4

    def _curve(self, query: Tensor, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each frame's score, its time, and which of these clips it is in."""
        order, times = self.cache.clips.in_order(rows)
        return self.ranker.curves(query, rows).flatten().numpy()[order], times, order // self.cache.clips.times.shape[1]


def open_library(path: Cache | str | Path = "library.h5") -> Library:
    return Library(path if isinstance(path, Cache) else open_cache(path))


def _same_moment(one: Hit, other: Hit) -> bool:
    return one.video == other.video and one.start <= other.end and other.start <= one.end
