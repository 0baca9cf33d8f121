"""The ways from a clip's frames to one score. Training, evaluation and search all call these."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .matching import FRAMES, Match
from .spec import Scoring

WINDOW_SIZES = (2, 4, 8, 16)


class Scorer:
    def score(self, match: Match) -> Tensor:
        """[C,Q]"""
        raise NotImplementedError

    def curves(self, match: Match) -> Tensor:
        """[C,T,Q]: what grounding, moments and timelines rank frames by."""
        return match.frame_scores

    def windows(self, match: Match) -> tuple[np.ndarray, Tensor] | None:
        """If it has moments of its own: their first frames and those after their last [W,2], and scores [C,W,Q]."""
        return None


class BestFrame(Scorer):
    def score(self, match: Match) -> Tensor:
        return match.frame_scores.amax(1)


@dataclass(frozen=True)
class Affinity(Scorer):
    """ITA's: the cosine with a weighted sum of the best frames. It is w.s / sqrt(w'Gw), so no frame is gathered."""

    top_k: int
    temperature: float

    def score(self, match: Match) -> Tensor:
        chosen = match.best_frames(self.top_k)
        top = match.frame_scores.gather(1, chosen)
        weights = (top / self.temperature).softmax(1)
        spread = match.stored.gram @ torch.zeros_like(match.cosines).scatter_(1, chosen, weights)
        cosines = match.cosines.gather(1, chosen) if FRAMES in match.stored.hubs else top
        return _weighted(weights, cosines, top, spread.gather(1, chosen))


@dataclass(frozen=True)
class AboveThreshold(Scorer):
    """As `Affinity`, of the best frame and all others above a cosine."""

    threshold: float
    temperature: float

    def score(self, match: Match) -> Tensor:
        kept = (match.cosines > self.threshold).scatter(1, match.best_frames(1), True)
        weights = (match.frame_scores / self.temperature).masked_fill(~kept, -torch.inf).softmax(1)
        return _weighted(weights, match.cosines, match.frame_scores, match.stored.gram @ weights)


def _weighted(weights: Tensor, cosines: Tensor, corrected: Tensor, spread: Tensor) -> Tensor:
    """The weighted sum's cosine, less its frames' hubness at the same weights."""
    scores = (weights * cosines).sum(1) * (weights * spread).sum(1).rsqrt()
    return scores if corrected is cosines else scores - (weights * (cosines - corrected)).sum(1)


class Mean(Scorer):
    def score(self, match: Match) -> Tensor:
        return match.corrected("mean", self._of_mean)[:, 0]

    @staticmethod
    def _of_mean(match: Match) -> Tensor:
        return match.cosines.sum(1, keepdim=True) * match.stored.gram.sum((1, 2), keepdim=True).rsqrt()


class Windows(Scorer):
    """The best of the single frames and of the means of 2, 4, 8 and 16 neighbours."""

    def score(self, match: Match) -> Tensor:
        if match.stored.frames.shape[1] < min(WINDOW_SIZES):
            return match.frame_scores.amax(1)
        return torch.maximum(match.frame_scores.amax(1), match.corrected("windows", self._of_windows).amax(1))

    @staticmethod
    def _of_windows(match: Match) -> Tensor:
        members = _window_members(match.stored.frames.shape[1], match.queries.device)
        return members @ match.cosines * (members @ match.stored.gram * members).sum(2, keepdim=True).rsqrt()


@cache
def _window_members(frames: int, device: torch.device) -> Tensor:
    """[windows,T]"""
    singles = torch.eye(frames, device=device)
    return torch.cat([singles.unfold(0, size, 1).sum(-1) for size in WINDOW_SIZES if size <= frames])


class VideoToken(Scorer):
    """SRL-CLIP's contextualizer sums a clip up."""

    def score(self, match: Match) -> Tensor:
        return match.corrected("token", self._of_token)[:, 0]

    @staticmethod
    def _of_token(match: Match) -> Tensor:
        assert match.stored.tokens is not None
        return F.linear(match.stored.tokens, match.queries)[:, None]


def built_in_scorer(scoring: Scoring) -> Scorer:
    if scoring.pooling != "affinity":
        return {"mean": Mean, "windows": Windows, "contextualizer": VideoToken}[scoring.pooling]()
    if scoring.threshold is not None:
        return AboveThreshold(scoring.threshold, scoring.temperature)
    return BestFrame() if scoring.top_k == 1 else Affinity(scoring.top_k, scoring.temperature)
