"""Transitions: how alike each frame is to the one before, and how much of that its position decides."""

import numpy as np

from ..cache.contents import Cache
from ..common.errors import UserError
from .gallery import Gallery, Scored, as_gallery
from .tables import Result, transitions_table


def has_transitions(cache: Cache) -> bool:
    """Whether there are enough to compare: in two clips, and at two positions."""
    real = cache.clips.real()[:, 1:]
    return bool(min(real.any(1).sum(), real.any(0).sum()) >= 2)


def transition_curves(gallery: Gallery) -> np.ndarray:
    """[C,T-1] cosines, where T frames are the most that a clip has, and NaN for padding."""
    if not has_transitions(gallery.cache):
        raise UserError(f"{gallery.cache.path} is too small: transitions take two clips of three frames or more.")
    real = gallery.cache.clips.real()[:, 1:]
    pairs = ((block.stored.frames[:, 1:] * block.stored.frames[:, :-1]).sum(-1) for block in gallery.blocks())
    return np.where(real, np.concatenate([each.cpu().numpy() for each in pairs]), np.nan)[:, : real.any(0).sum()]


def position_share(curves: np.ndarray) -> float:
    """Of the variation within clips, the percentage that all clips have at the same positions."""
    varying = curves - np.nanmean(curves, 1, keepdims=True, dtype=float)
    return 100 * float(np.nanmean(varying, 0).var() / (np.nanvar(varying) or 1))


def transitions(source: Scored) -> Result:
    curves = transition_curves(as_gallery(source))
    curves = curves[~np.isnan(curves[:, 0])]
    shares = {"position_share": position_share(curves), "chance": 100 / len(curves)}
    result = shares | {
        "mean": np.nanmean(curves, 0).tolist(),
        "sd": np.nanstd(curves, 0).tolist(),
        "clips": len(curves),
    }
    return Result(result, transitions_table(result))
