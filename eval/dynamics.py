"""Transitions: how alike each frame is to the one before, and how much of that its position decides."""

import numpy as np

from ..cache.contents import Cache
from ..common.errors import UserError
from ..common.formats import Json
from .gallery import Gallery, as_gallery


def transition_curves(gallery: Gallery) -> np.ndarray:
    """[C,T-1] cosines."""
    if min(gallery.cache.clips.times.shape[0], gallery.cache.clips.times.shape[1] - 1) < 2:
        raise UserError(f"{gallery.cache.path} is too small: transitions take two clips of three frames or more.")
    pairs = ((block.frames[:, 1:] * block.frames[:, :-1]).sum(-1) for block in gallery.blocks())
    return np.concatenate([each.cpu().numpy() for each in pairs])


def position_share(curves: np.ndarray) -> float:
    """Of the variation within clips, the percentage that all clips have at the same positions."""
    varying = curves - curves.mean(1, keepdims=True, dtype=float)
    return 100 * float(varying.mean(0).var() / (varying.var() or 1))


def transitions(source: Cache | Gallery) -> Json:
    curves = transition_curves(as_gallery(source))
    shares = {"position_share": position_share(curves), "chance": 100 / len(curves)}
    return shares | {"mean": curves.mean(0).tolist(), "sd": curves.std(0).tolist(), "clips": len(curves)}
