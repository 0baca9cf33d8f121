"""What a cache holds, whether it lies in a file or was just encoded."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..common.errors import UserError
from ..model.adapter import Adapter
from ..model.spec import Scoring
from .about import About, LibraryAbout, SplitAbout

ALL = slice(None)


@dataclass(frozen=True)
class Clips:
    """Ordered by video."""

    video: np.ndarray  # [C] rows of the videos
    spans: np.ndarray  # [C,2] seconds
    times: np.ndarray  # [C,T] seconds
    norms: np.ndarray  # [C,T] the embeddings' lengths before they were made one
    embeddings: Any = None  # [C,T,D] float16: an array, or an HDF5 dataset or volumes that are read as they are sliced
    event_tokens: Any = None  # [C,E,D] and [C,D] float16, from a contextualizer
    video_tokens: Any = None
    padding: Any = None  # [C] frames at a clip's end that only fill it up, if any do
    hubness: Any = None  # [C,T] in a library: how well each frame matches everyday sentences
    detail: Any = None  # [C,N,D] float16: MS-SL's frames, beside the bins that are its embeddings; then zeros
    frame_spans: Any = None  # [C,T,2] seconds, where each embedding stands for a stretch of the video
    crc32: Any = None  # [C] of the packed samples, so that a rebuild encodes only those that are new

    @staticmethod
    def none() -> Clips:
        return Clips(*np.empty((5, 0)))

    @staticmethod
    def joined(parts: list[Clips]) -> Clips:
        return Clips(**{name: np.concatenate([part.arrays()[name] for part in parts]) for name in parts[0].arrays()})

    def arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def of_video(self, video: int) -> slice:
        return slice(*np.searchsorted(self.video, [video, video + 1]).tolist())

    def span(self, rows: slice) -> tuple[float, float]:
        """From the start of the first of these clips to the end of the last."""
        return float(self.spans[rows].min()), float(self.spans[rows].max())

    def lengths(self, rows: slice | np.ndarray = ALL) -> np.ndarray:
        """How many frames each of these clips really has."""
        return self.times.shape[1] - (
            np.zeros(len(self.video[rows]), int) if self.padding is None else self.padding[rows]
        )

    def real(self, rows: slice = ALL) -> np.ndarray:
        """[C,T]: which frames are not padding."""
        return np.arange(self.times.shape[1]) < self.lengths(rows)[:, None]

    def in_order(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The real frames of one video's clips by time: their places in those clips end to end, and their times."""
        real, times = np.flatnonzero(self.real(rows)), self.times[rows].ravel()
        order = real[np.argsort(times[real], kind="stable")]
        return order, times[order]

    def features(self, video: int) -> np.ndarray:
        """One video's real frames [N,D] in float32, at the lengths that the model gave them."""
        rows = self.of_video(video)
        frames = np.concatenate(
            [self.embeddings[rows.start + at, :n] for at, n in enumerate(self.lengths(rows).tolist())]
        )
        return np.multiply(frames, self.norms[rows][self.real(rows)][:, None], dtype=np.float32)

    def rows(self, rows: slice | np.ndarray) -> Clips:
        return Clips(**{name: array[rows] for name, array in self.arrays().items()})


@dataclass(frozen=True)
class Queries:
    table: pd.DataFrame  # id, text, video (a row of the videos), and extras such as type
    windows: np.ndarray  # [Q,W,2] seconds, padded with NaN
    embeddings: np.ndarray  # [Q,D]
    false_embeddings: Any = None  # [Q,D] of the table's false_text, if it has that

    @staticmethod
    def none() -> Queries:
        return Queries(pd.DataFrame(columns=["id", "text", "video"]), np.empty((0, 1, 2)), np.empty((0, 0)))

    @cached_property
    def video(self) -> np.ndarray:
        return self.table["video"].to_numpy()

    @property
    def secret(self) -> bool:
        """Whether they are a test set's that names no videos."""
        return bool((self.video < 0).any())

    @cached_property
    def timed(self) -> np.ndarray:
        """Which queries have a moment."""
        return ~np.isnan(self.windows[:, 0, 0])


@dataclass(frozen=True)
class Tokens:
    """The queries' token features, end to end."""

    ends: np.ndarray  # [Q] rows of the features
    features: Any  # [N,D] float16

    def of_query(self, row: int) -> np.ndarray:
        return self.features[self.ends[row - 1] if row else 0 : self.ends[row]]


@dataclass(frozen=True)
class Cache:
    """A field that is a table, an array or a dataclass of those is a group of the file. To add one, add it here."""

    adapter: Adapter
    videos: pd.DataFrame  # id, duration, and perhaps content
    clips: Clips
    queries: Queries = field(default_factory=Queries.none)
    bank: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # [B,D] sentences, which show the hubs
    about: About = field(default_factory=SplitAbout)
    events: pd.DataFrame | None = None  # every annotator's; the queries are then the events, in order
    path: Path | None = None
    tokens: Tokens | None = None
    lines: pd.DataFrame | None = None  # in a cache of timed text, whose frames they are: video, start, end and text

    def __repr__(self) -> str:
        clips, frames = self.clips.times.shape if self.clips.times.ndim == 2 else (0, 0)
        what = (
            "a library"
            if self.library
            else f"{self.data.dataset} {self.data.split}, {len(self.queries.table):,} queries"
        )
        model = " on ".join(filter(None, [self.adapter.origin.get("recipe"), self.adapter.spec.backbone]))
        return f"<Cache {self.path}: {what}, {len(self.videos):,} videos, {clips:,} x {frames} frames, {model}>"

    @property
    def data(self) -> SplitAbout:
        if not isinstance(self.about, SplitAbout):
            raise UserError(
                f"{self.path} is a search library, and has no queries. Use prvr-search, or name another cache."
            )
        return self.about

    @property
    def library(self) -> LibraryAbout | None:
        return self.about if isinstance(self.about, LibraryAbout) else None

    @property
    def contents(self) -> list[str] | None:
        """Each video's fingerprint, where it is known."""
        return self.videos["content"].tolist() if "content" in self.videos else None

    @property
    def scoring(self) -> Scoring:
        """The model's own, unless the dataset's protocol says how to pool frames."""
        own = self.adapter.spec.scoring
        return replace(own, pooling=(not self.library and self.data.pooling) or own.pooling)
