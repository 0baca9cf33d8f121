"""Where the right answer ranks. A tie counts against it."""

import torch
from torch import Tensor

# Scores this close are tied. Two matrix products of other shapes round one score differently by about 1e-7, which
# must not decide between two copies of a video.
TIE = 1e-6


def reaching(scores: Tensor, best_right: Tensor) -> Tensor:
    """Which scores rank before the best right answer's, if they are wrong."""
    return scores >= best_right - TIE


def first_right(scores: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Along the last axis: the best right answer's score, and its rank, which is infinite if there is none."""
    best = scores.masked_fill(~right, -torch.inf).amax(-1)
    ranks = 1 + (~right & reaching(scores, best[..., None])).sum(-1)
    return best, ranks.double().where(right.any(-1), torch.inf)
