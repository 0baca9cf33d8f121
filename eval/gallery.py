"""A cache's videos, scored a block at a time, so that memory does not grow with the gallery."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cache.build import CacheOrPath, as_cache
from ..cache.contents import ALL, Cache
from ..cache.scorer import cache_scorer
from ..cache.words import words_cache
from ..common.errors import UserError
from ..common.settings import checked
from ..model.device import has_float64, kind_of, pick_device
from ..model.matching import Match, Stored
from ..model.scorers import Scorer
from ..model.scores import TILE_FRAMES, clip_scores, frame_curves, refuse_unless_finite
from ..model.spec import Scoring
from .fitness import fit_to_score, unit_vectors
from .ranks import reaching
from .truth import Truth
from .words import Rows, WeightedWords, WordScores

TRACKS = ("pictures", "words", "both")


@dataclass(frozen=True)
class Block:
    """Some whole videos."""

    videos: slice  # rows of the cache's videos
    clips: slice  # rows of its clips
    stored: Stored
    clip_video: Tensor  # [C], counted from the block's first video

    def holds(self, video: np.ndarray) -> np.ndarray:
        """The positions in `video` of those in this block."""
        return np.flatnonzero((video >= self.videos.start) & (video < self.videos.stop))


class Gallery:
    """A cache, and how to score it: as its model was trained, but for the fields of `Scoring` given here.

    `tracks` is "pictures", "words" or "both". With both, words count by a `weight` that the training split chooses.
    A test set that keeps its answers secret is refused, unless its rankings are to stay `unscored`.
    """

    def __init__(
        self,
        cache: CacheOrPath,
        *,
        tracks: str | None = None,
        weight: float | None = None,
        sentences: str | None = None,
        rerank: str | None = None,
        device: str | None = None,
        unscored: bool = False,
        **scoring: Any,
    ) -> None:
        if tracks not in (None, *TRACKS):
            raise UserError(f"There are no tracks '{tracks}'. Choose from: {', '.join(TRACKS)}.")
        if weight is not None and not (tracks == "both" and 0 <= weight < np.inf):
            raise UserError("--weight is what words count for beside pictures. Give 0 or more, with --tracks both.")
        cache = cache if tracks == "words" else as_cache(cache)
        if not isinstance(cache, Cache) or tracks == "words" or cache.lines is not None:
            if tracks not in (None, "words"):
                raise UserError("That cache holds timed text alone. Name the cache of the frames.")
            cache, tracks = _words_of(cache, sentences, device), "words"
        cache, self.tracks = fit_to_score(cache), tracks or "pictures"
        self.cache, self.device, self.rerank = cache, pick_device(device), rerank
        self.device = self.device if has_float64(self.device) else torch.device("cpu")  # for ranks and long sums
        if "top_k" in scoring and scoring.setdefault("threshold") is not None:
            raise UserError("A threshold takes the place of top-k. Give one of them.")
        if scoring.get("pooling", "affinity") != "affinity" and len(scoring) > 1:
            raise UserError(f"--pooling {scoring['pooling']} weighs no frames. Leave out the options that do.")
        pooling = {"pooling": "affinity"} if scoring else {}  # what weighs frames means to pool by affinity
        self.scoring = checked(Scoring, asdict(cache.scoring) | pooling | scoring)
        if self.scoring.pooling == "contextualizer" and (
            cache.clips.video_tokens is None or cache.adapter.origin.get("recipe") == "ita"
        ):
            raise UserError(f"{cache.path} has no video tokens. They take an SRL-CLIP run, and 4, 8, ... 20 frames.")
        if not unscored:
            self.refuse_secret()
        self.scorer = cache_scorer(cache, self.scoring, self.device)
        self._hubs: dict[tuple[int, int], dict[str, Tensor]] = {}  # by block: a number or a few for each frame
        if rerank not in (None, "bank"):
            raise UserError(f"There is no re-ranking '{rerank}'. Choose from: bank.")
        if rerank and cache.adapter.reads_whole_videos:
            raise UserError(
                f"The bank has no token features, which the model of {cache.path} needs. Leave out --rerank."
            )
        if rerank and not len(cache.bank):
            raise UserError(f"{cache.path} has no bank of training queries. Pack a train split, and build it again.")
        self.bank = self._unit(cache.bank) if rerank else None
        self.words = WordScores(cache, self.device) if tracks == "words" else None
        self.weight_is_given = weight is not None
        if tracks == "both":
            self.words = self._weighted_words(_words_of(cache, sentences, device), weight)

    def _weighted_words(self, words: Cache, weight: float | None) -> WeightedWords:
        if Truth.of_cache(words).key != Truth.of_cache(self.cache).key:
            raise UserError(f"{words.path} has other videos or queries than {self.cache.path}. Build both alike.")

        def scores_of(sample: Cache) -> Tensor:
            gallery = Gallery(sample, rerank=self.rerank, device=str(self.device))
            return torch.cat([gallery.video_scores(block, ALL, [self.scorer])[0] for block in gallery.blocks()], 1)

        if weight is None:
            from .weighing import training_weight  # brings open_clip

            weight = training_weight(self.cache, words, str(self), scores_of, str(self.device))
        return WeightedWords(words, self.device, weight)

    def __str__(self) -> str:
        return f"{self.scoring}{self.correction}"

    @property
    def correction(self) -> str:
        words = ", plus the query's exact words" * (self.tracks == "words")
        if isinstance(self.words, WeightedWords):
            words = (
                f", plus {self.words.weight:g} x words ({'as given' if self.weight_is_given else 'chosen on train'})"
            )
        return ", corrected by the bank" * bool(self.rerank) + words

    @property
    def frame_score(self) -> str:
        """What analyses of single frames rank by."""
        return f"each frame's cosine{self.correction}"

    def refuse_secret(self) -> None:
        if self.cache.queries.secret:
            raise UserError(
                f"The queries of {self.cache.path} name no videos, so only the benchmark's organisers can score them. "
                "Write their file with prvr-eval submission."
            )

    @cached_property
    def queries(self) -> Tensor:
        """[Q,D] of unit length"""
        widths = self.cache.queries.embeddings.shape[1], self.cache.clips.embeddings.shape[2]
        if not self.cache.data.one_space or widths[0] != widths[1]:
            raise UserError(
                f"The text and the video features of {self.cache.path or 'this method'} ({widths[0]:,} and "
                f"{widths[1]:,} wide) are not of one model, so their cosines would mean nothing. Train a method that "
                "maps both into one space, such as prvr-train --recipe ms-sl."
            )
        return self._unit(self.cache.queries.embeddings)

    @cached_property
    def ranks(self) -> np.ndarray:
        """[Q]. Where each query's own video ranks."""
        return self.ranks_under([self.scorer])[0]

    def ranks_under(self, scorers: Sequence[Scorer]) -> np.ndarray:
        """[S,Q]. One pass finds each query's own score, and a second counts the videos that reach it."""
        video = self.cache.queries.video
        own = self.queries.new_empty(len(scorers), len(video))
        for block in self.blocks():
            rows = block.holds(video)
            scores = self.video_scores(block, rows, scorers)
            own[:, rows] = scores[:, range(len(rows)), video[rows] - block.videos.start]

        ranks = torch.ones_like(own, dtype=torch.int64)
        for block in self.blocks():
            rows = block.holds(video)
            rivals = reaching(self.video_scores(block, ALL, scorers), own[..., None])
            rivals[:, rows, video[rows] - block.videos.start] = False
            ranks += rivals.sum(-1)
        return ranks.cpu().numpy()

    def blocks(self, wanted: np.ndarray | None = None) -> Iterator[Block]:
        """All, or those that hold any of the `wanted` videos."""
        needed = (
            np.ones(len(self.cache.videos)) if wanted is None else np.bincount(wanted, minlength=len(self.cache.videos))
        )
        video = self.cache.clips.video
        size = max(1, TILE_FRAMES[kind_of(self.device)] // self.cache.clips.times.shape[1])
        edges = np.unique(np.searchsorted(video, video[::size])).tolist()
        for start, stop in pairwise([*edges, len(video)]):
            if needed[video[start] : video[stop - 1] + 1].any():
                yield self.block(slice(start, stop))

    def block(self, clips: slice) -> Block:
        video = self.cache.clips.video[clips]
        clip_video = torch.as_tensor(video - video[0], device=self.device)
        videos = slice(int(video[0]), int(video[-1]) + 1)
        stored, tokens = self.cache.clips, None
        if self.scoring.pooling == "contextualizer":
            tokens = self._unit(stored.video_tokens[clips])
        frames, hubs = self._unit(stored.embeddings[clips]), self._hubs.setdefault((clips.start, clips.stop), {})
        more = {} if stored.detail is None else {"detail": stored.detail[clips], "norms": stored.norms[clips]}
        more = {name: torch.tensor(array, device=self.device) for name, array in more.items()}
        return Block(videos, clips, Stored(frames, stored.lengths(clips), tokens, self.bank, hubs, more), clip_video)

    def video_scores(self, block: Block, rows: Rows, scorers: Sequence[Scorer]) -> Tensor:
        """[S,Q,V] for these queries. A video's score is its best clip's."""
        scores = refuse_unless_finite(clip_scores(self.queries[rows], block.stored, scorers), self.cache.path)
        count = block.videos.stop - block.videos.start
        if count < scores.shape[-1]:
            empty = scores.new_full((*scores.shape[:-1], count), -torch.inf)
            scores = empty.scatter_reduce_(-1, block.clip_video.expand_as(scores), scores, "amax")
        return scores + self.words.of_videos(block.videos, rows) if self.words else scores

    def frame_scores(self, block: Block, rows: Rows) -> Tensor:
        """[C,T,Q], and minus infinity for padding."""
        curves = frame_curves(self.queries[rows], block.stored, self.scorer)
        return (
            curves + self.words.of_frames(block.videos, self.cache.clips, block.clips, rows) if self.words else curves
        )

    def own_moments(self, block: Block, clip: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """For a video of one clip whose scorer has moments of its own: their spans [W,2] and scores [Q,W]."""
        if self.cache.clips.frame_spans is None:
            return None
        at, spans = clip - block.clips.start, self.cache.clips.frame_spans[clip]
        match = Match(self.queries[rows], block.stored.part(slice(at, at + 1), len(spans)))
        if (found := self.scorer.windows(match)) is None:
            return None
        windows, scores = found
        return np.stack([spans[windows[:, 0], 0], spans[windows[:, 1] - 1, 1]], 1), scores[0].T.cpu().numpy()

    def _unit(self, embeddings: np.ndarray) -> Tensor:
        return unit_vectors(torch.tensor(embeddings, device=self.device), self.cache)


def _words_of(source: CacheOrPath, sentences: str | None, device: str | None) -> Cache:
    if isinstance(source, Cache) and source.path is None:
        if source.lines is None:
            raise UserError("Timed text is kept beside a cache's file, and this one is only in memory. Name a --cache.")
        return source
    path = source.path if isinstance(source, Cache) else source
    return words_cache(path or "", sentences=sentences, device=device)


Scored = Gallery | CacheOrPath


def as_gallery(source: Scored) -> Gallery:
    return source if isinstance(source, Gallery) else Gallery(source)
