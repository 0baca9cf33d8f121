"""One query on one video, as pages and figures show it: each frame's score, the predicted moment, and pictures."""

from dataclasses import dataclass

import numpy as np

from ...cache.contents import Cache
from ...cache.provenance import linked
from ...common.errors import UserError
from ...dataset.folder import Dataset, Split
from ...dataset.loader import stream
from ..frames import curves_of
from ..gallery import Gallery
from ..spans import Moment, moments_in


@dataclass(frozen=True)
class Curve:
    scores: np.ndarray
    times: np.ndarray
    span: tuple[float, float]
    found: Moment


def curve_of(gallery: Gallery, query: int, video: int) -> Curve:
    (curves,) = curves_of(gallery, np.array([query]), np.array([video]))
    spans, peaks = moments_in(curves, 1)
    found = Moment(float(spans[0, 0, 0]), float(spans[0, 0, 1]), int(peaks[0, 0]))
    return Curve(curves.scores[0], curves.times, curves.span, found)


def shards_at_hand(cache: Cache) -> Split | None:
    """The split that the cache was made from, if its frames are still the same."""
    try:
        split = Dataset(linked(cache, "shards") or "").split(cache.data.split)
    except UserError:
        return None
    same = split.fingerprints()["frames"] == cache.about.fingerprints["frames"]
    return (
        split if same or (cache.data.imported and list(split.videos["video_id"]) == list(cache.videos["id"])) else None
    )


def pictures_at(split: Split, video: int, times: np.ndarray) -> np.ndarray:
    """The packed frames nearest to these times [N], as uint8 [N,size,size,3]."""
    clips = np.flatnonzero(split.clips["video"] == video)
    holding = clips[(np.searchsorted(split.clips["start"].to_numpy()[clips], times, "right") - 1).clip(0)]
    (batch,) = stream(split, [np.unique(holding)])
    rows = np.unique(holding, return_inverse=True)[1]
    return batch.frames[rows, abs(batch.times[rows] - times[:, None]).argmin(1)]
