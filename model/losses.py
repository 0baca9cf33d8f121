"""Contrastive losses."""

import torch
from torch import Tensor
from torch.nn import functional as F


def retrieval_losses(logits: Tensor, query_video: Tensor) -> tuple[Tensor, Tensor]:
    """Text-to-video and video-to-text losses of logits [Q,V]. A video's own queries count as one positive."""
    own = query_video[:, None] == torch.arange(logits.shape[1], device=logits.device)
    video_to_text = logits.logsumexp(0) - logits.masked_fill(~own, -torch.inf).logsumexp(0)
    return F.cross_entropy(logits, query_video), video_to_text.mean()
