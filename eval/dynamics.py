"""Transitions: how alike each frame is to the one before, and how much of that its position decides."""

import numpy as np

from ..common.errors import UserError
from .gallery import Gallery, Scored, as_gallery
from .tables import Result, transitions_table


def transition_curves(gallery: Gallery) -> np.ndarray:
    """[C,T-1] cosines, and NaN for padding."""
    if min(gallery.cache.clips.times.shape[0], gallery.cache.clips.times.shape[1] - 1) < 2:
        raise UserError(f"{gallery.cache.path} is too small: transitions take two clips of three frames or more.")
    pairs = ((block.stored.frames[:, 1:] * block.stored.frames[:, :-1]).sum(-1) for block in gallery.blocks())
    return np.where(gallery.cache.clips.real()[:, 1:], np.concatenate([each.cpu().numpy() for each in pairs]), np.nan)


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
