"""What timed text adds to a gallery's scores."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..cache.contents import ALL, Cache, Clips
from ..cache.words import passages_of
from ..model.words import EXACT_WEIGHT, MAX_TERMS, ExactWords, term_weights, terms_of, with_neighbours

Rows = np.ndarray | slice  # of the queries
VIDEOS_AT_ONCE = 64


class WordScores:
    """By their exact words alone, for a gallery of the lines themselves, which has their meaning already."""

    def __init__(self, cache: Cache, device: torch.device) -> None:
        assert cache.lines is not None
        self.cache, self.device, self.video = cache, device, cache.lines["video"].to_numpy()
        self.passage, self.times = passages_of(cache.lines), cache.clips.times[cache.clips.real()]
        self.worded = torch.tensor(cache.lines.groupby("video")["text"].first().to_numpy() != "", device=device)
        index, asked = ExactWords.of(cache.lines["text"].tolist()), list(map(terms_of, cache.queries.table["text"]))
        numbers = {term: number for number, term in enumerate(sorted({term for some in asked for term in some}))}
        self.postings = [index.lines_with(term) for term in numbers] or [np.empty(0, int)]
        terms, weights = np.zeros((len(asked), MAX_TERMS), int), np.zeros((len(asked), MAX_TERMS), np.float32)
        for row, some in enumerate(asked):
            terms[row, : len(some)] = own = [numbers[term] for term in some]
            weights[row, : len(some)] = term_weights(np.array([len(self.postings[n]) for n in own]), len(self.video))
        self.terms, self.weights = torch.tensor(terms, device=device), torch.tensor(weights, device=device)
        self._last: tuple[slice, Tensor] | None = None

    def of_videos(self, videos: slice, rows: Rows) -> Tensor:
        """[Q,V]. Meaning and exact words each count by their own best line."""
        lines = self._lines(videos)
        video = torch.tensor(self.video[lines] - videos.start, device=self.device)
        best = (
            part.new_empty(len(part), videos.stop - videos.start).scatter_reduce_(
                1, video.expand_as(part), part, "amax", include_self=False
            )
            for part in self._parts(videos, rows)
        )
        return torch.stack(list(best)).sum(0)

    def of_frames(self, videos: slice, clips: Clips, among: slice, rows: Rows) -> Tensor:
        """[C,T,Q]: each frame has the score of the line that is nearest to it."""
        nearest, first = np.empty(clips.times[among].shape, int), self._lines(videos).start
        for clip, (video, times) in enumerate(zip(clips.video[among].tolist(), clips.times[among])):
            own = self._lines(slice(video, video + 1))
            nearest[clip] = own.start - first + abs(times[:, None] - self.times[own]).argmin(1)
        return torch.stack(self._parts(videos, rows)).sum(0).T[torch.tensor(nearest, device=self.device)]

    def _lines(self, videos: slice) -> slice:
        return slice(*np.searchsorted(self.video, [videos.start, videos.stop]).tolist())

    def _parts(self, videos: slice, rows: Rows) -> list[Tensor]:
        """Each [Q,lines]"""
        if not (self._last and self._last[0] == videos):
            lines = self._lines(videos)
            having = np.zeros((lines.stop - lines.start, len(self.postings)), np.float32)
            for term, found in enumerate(self.postings):
                having[found[slice(*found.searchsorted([lines.start, lines.stop]))] - lines.start, term] = 1
            windows = with_neighbours(having, self.passage[lines]).clip(max=1)
            self._last = videos, torch.tensor(EXACT_WEIGHT * windows.T, device=self.device).contiguous()
        return [F.embedding_bag(self.terms[rows], self._last[1], mode="sum", per_sample_weights=self.weights[rows])]


class WeightedWords(WordScores):
    """By meaning too, for a gallery of pictures. A video without words counts as one whose words are average."""

    def __init__(self, cache: Cache, device: torch.device, weight: float) -> None:
        super().__init__(cache, device)
        self.weight, self.queries = weight, torch.tensor(cache.queries.embeddings, device=device).float()

    def of_videos(self, videos: slice, rows: Rows) -> Tensor:
        return self.weight * self.worded[videos] * (super().of_videos(videos, rows) - self._usual[rows, None])

    def of_frames(self, videos: slice, clips: Clips, among: slice, rows: Rows) -> Tensor:
        worded = self.worded[clips.video[among], None, None]
        return self.weight * worded * (super().of_frames(videos, clips, among, rows) - self._usual[rows])

    @cached_property
    def _usual(self) -> Tensor:
        """[Q]"""
        count, total = len(self.worded), self.queries.new_zeros(len(self.queries))
        for videos in (slice(at, min(count, at + VIDEOS_AT_ONCE)) for at in range(0, count, VIDEOS_AT_ONCE)):
            total += super().of_videos(videos, ALL)[:, self.worded[videos]].sum(1)
        return total / self.worded.sum()

    def _parts(self, videos: slice, rows: Rows) -> list[Tensor]:
        clips = self.cache.clips
        own = slice(*np.searchsorted(clips.video, [videos.start, videos.stop]).tolist())
        lines = torch.tensor(clips.embeddings[own][clips.real(own)], device=self.device).float()
        return [self.queries[rows] @ lines.T, *super()._parts(videos, rows)]
