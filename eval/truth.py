"""The right answers of one split, from a cache or from a manifest, and the rows that other people's ids mean."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ..cache.contents import Cache
from ..common.errors import UserError, listing
from ..common.formats import Json, digest
from ..dataset.folder import Dataset, coverage


@dataclass(frozen=True)
class Truth:
    videos: pd.DataFrame  # id and duration
    queries: pd.DataFrame  # id, text, video (a row of the videos), and perhaps type and saliency
    windows: np.ndarray  # [Q,W,2] seconds, padded with NaN
    described: Json  # as `Split.describe` has it

    @staticmethod
    def of_cache(cache: Cache) -> Truth:
        return Truth(cache.videos, cache.queries.table, cache.queries.windows, cache.data.described())

    @staticmethod
    def of_shards(shards: str | Path, split: str) -> Truth:
        data = Dataset(shards, manifest_only=True).split(split)
        return Truth(data.video_table, data.query_table, data.windows, data.describe())

    def __str__(self) -> str:
        return f"{self.described['dataset']} {self.described['split']}"

    @cached_property
    def video(self) -> np.ndarray:
        return self.queries["video"].to_numpy()

    @cached_property
    def key(self) -> str:
        """Results can be paired if they have the same."""
        return digest(self.videos["id"].tolist(), self.queries[["id", "text", "video"]].to_json(orient="values"))

    @property
    def has_moments(self) -> bool:
        return not np.isnan(self.windows[:, 0, 0]).all()

    def about(self) -> Json:
        return {name: self.described[name] for name in ("dataset", "split", "protocol")} | {
            "coverage": coverage(self.described)
        }

    def query_rows(self, ids: Iterable[object], origin: object, once: bool = True) -> np.ndarray:
        """Every query must be among them, and unless not `once`, only once."""
        return self._rows(ids, self.queries["id"], "queries", origin, once, every=True)

    def video_rows(self, ids: Iterable[object], origin: object, every: bool = False) -> np.ndarray:
        return self._rows(ids, self.videos["id"], "videos", origin, once=every, every=every)

    def _rows(
        self, ids: Iterable[object], known: pd.Series, what: str, origin: object, once: bool, every: bool
    ) -> np.ndarray:
        places, given = pd.factorize(pd.Series(list(ids), dtype=object), use_na_sentinel=False)
        row_of = {_spelling(name): row for row, name in enumerate(known)}
        rows = np.array([row_of.get(_spelling(name), -1) for name in given], int)
        counts, names = np.bincount(rows[places] + 1, minlength=len(known) + 1)[1:], known.to_numpy()
        problems = {
            f"are not in {self}": list(given[rows < 0]),
            "come more than once": list(names[counts > 1]) * once,
            f"of {self} are missing": list(names[counts == 0]) * every,
        }
        if found := [
            f"{len(some):,} {what} {problem}:\n{listing(some, 5)}" for problem, some in problems.items() if some
        ]:
            lines = "\n".join(found)
            raise UserError(
                f"In {origin}, {lines}\nCheck that --shards and --split are those of this file, or mend it."
            )
        return rows[places]


def _spelling(name: object) -> str:
    """MS-SL writes VIDEO#enc#0 for our VIDEO#0."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return (name.decode(errors="replace") if isinstance(name, bytes) else str(name)).replace("#enc#", "#")
