"""What a cache holds, whether it lies in a file or was just encoded."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..common.formats import Json
from ..model.adapter import Adapter


@dataclass(frozen=True)
class Clips:
    """Ordered by video."""

    video: np.ndarray  # [C] rows of the videos
    spans: np.ndarray  # [C,2] seconds
    times: np.ndarray  # [C,T] seconds
    norms: np.ndarray  # [C,T] the embeddings' lengths before they were made one
    embeddings: Any  # [C,T,D] float16: an array, or an HDF5 dataset that is read as it is sliced

    @staticmethod
    def none() -> "Clips":
        return Clips(*(np.empty(0) for _ in fields(Clips)))

    @staticmethod
    def joined(parts: list["Clips"]) -> "Clips":
        return Clips(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts))))

    def span(self, rows: slice) -> tuple[float, float]:
        """From the start of the first of these clips to the end of the last."""
        return float(self.spans[rows][0, 0]), float(self.spans[rows][-1, 1])

    def rows(self, rows: slice) -> "Clips":
        return Clips(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Queries:
    table: pd.DataFrame  # id, text, video (a row of the videos), and extras such as type
    windows: np.ndarray  # [Q,W,2] seconds, padded with NaN
    embeddings: np.ndarray  # [Q,D]

    @cached_property
    def video(self) -> np.ndarray:
        return self.table["video"].to_numpy()

    @cached_property
    def timed(self) -> np.ndarray:
        """Which queries have a moment."""
        return ~np.isnan(self.windows[:, 0, 0])


@dataclass(frozen=True)
class Cache:
    adapter: Adapter
    videos: pd.DataFrame  # id, duration
    clips: Clips
    queries: Queries
    bank: np.ndarray  # [B,D] some training queries, which show the videos that match everything
    about: Json = field(default_factory=dict)  # where it came from
    path: Path | None = None
