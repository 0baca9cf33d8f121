"""A large library keeps its embeddings in volumes beside it. These never change, so adding a video rewrites little."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..common.files import atomic, through_link


def volume_folder(library: Path) -> Path:
    return (file := through_link(library)).with_name(f"{file.name}.volumes")


def write_volume(path: Path, shape: tuple[int, ...], parts: Iterable[np.ndarray]) -> None:
    """A NumPy file, of which only one part at a time is in memory."""
    path.parent.mkdir(exist_ok=True)
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f2", "fortran_order": False, "shape": shape})
        for part in parts:
            file.write(np.ascontiguousarray(part, "<f2").data)


class Volumes:
    """Reads like one array [C,T,D] in the order of the library's clips."""

    dtype = np.dtype(np.float16)

    def __init__(self, library: Path, videos: pd.DataFrame, video_of_clip: np.ndarray) -> None:
        volume, names = pd.factorize(videos["volume"])
        self.paths = [volume_folder(library) / Path(name).name for name in names]
        self.arrays = [np.asarray(np.load(path, mmap_mode="r")) for path in self.paths]
        self.starts = np.cumsum([0, *map(len, self.arrays)])
        first_rows = np.searchsorted(video_of_clip, np.arange(len(videos)))
        shift = self.starts[volume] + videos["first"].to_numpy() - first_rows
        self.places = shift[video_of_clip] + np.arange(len(video_of_clip))  # in the volumes end to end
        self.shape = (len(self.places), *self.arrays[0].shape[1:])

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, *within = key if isinstance(key, tuple) else (key,)
        places = self.places[rows]
        volumes = np.searchsorted(self.starts, places, side="right") - 1
        found = np.empty((*places.shape, *self.shape[1:]), self.dtype)
        for volume in np.unique(volumes).tolist():
            found[volumes == volume] = self.arrays[volume][places[volumes == volume] - self.starts[volume]]
        return found[(slice(None),) * places.ndim + tuple(within)]
