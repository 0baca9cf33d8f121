"""Contrastive losses."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Embedded:
    """A training batch, as a loss function gets it."""

    queries: Tensor  # [Q,D] of unit length
    frames: Tensor  # [V,T,D] of unit length
    query_video: Tensor  # [Q] each query's row of `frames`
    times: Tensor  # [V,T] seconds
    windows: Tensor  # [Q,W,2] seconds, padded with NaN
    logits: Tensor  # [Q,V] the model's scores, times `scale`
    scale: float


Loss = Callable[[Embedded], Tensor]


def ita_loss(batch: Embedded) -> Tensor:
    text_to_video, video_to_text = retrieval_losses(batch.logits, batch.query_video)
    return (text_to_video + video_to_text) / 2


def retrieval_losses(logits: Tensor, query_video: Tensor) -> tuple[Tensor, Tensor]:
    """Text-to-video and video-to-text losses of logits [Q,V]. A video's own queries count as one positive."""
    own = query_video[:, None] == torch.arange(logits.shape[1], device=logits.device)
    video_to_text = logits.logsumexp(0) - logits.masked_fill(~own, -torch.inf).logsumexp(0)
    return F.cross_entropy(logits, query_video), video_to_text.mean()


def event_loss(
    visual: Tensor,
    text: Tensor,
    scale: float,
    twins: Tensor | None = None,
    negatives: Tensor | None = None,
    real: Tensor | None = None,
) -> Tensor:
    """Symmetric InfoNCE of paired unit vectors [E,D].

    Pairs that are `twins` [E,E] are no negatives of each other. Each visual vector also competes for its text with
    those of its own `negatives` [E,N,D] that are `real` [E,N].
    """
    logits, own = scale * visual @ text.T, torch.arange(len(text), device=text.device)
    if twins is not None:
        logits = logits.masked_fill(twins & (own[:, None] != own), -torch.inf)
    to_text = logits
    if negatives is not None and real is not None:
        extra = scale * torch.einsum("ed,end->en", visual, negatives)
        to_text = torch.cat([logits, extra.masked_fill(~real, -torch.inf)], 1)
    return (F.cross_entropy(to_text, own) + F.cross_entropy(logits.T, own)) / 2
