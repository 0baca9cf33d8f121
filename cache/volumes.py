"""A large library keeps its embeddings in volumes beside it. These never change, so adding a video rewrites little."""

import os
import threading
import weakref
from collections.abc import Iterable
from itertools import pairwise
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
    """Reads like one array [C,T,D] in the order of the library's clips.

    The files are read, not mapped: a map would fetch and hold megabytes around each clip that a query looks at.
    """

    dtype = np.dtype("<f2")

    def __init__(self, library: Path, videos: pd.DataFrame, video_of_clip: np.ndarray) -> None:
        volume, names = pd.factorize(videos["volume"])
        self.paths, self.lock = [volume_folder(library) / Path(name).name for name in names], threading.Lock()
        headers = [(each.offset, each.shape) for each in (np.load(path, mmap_mode="r") for path in self.paths)]
        self.offsets, self.starts = [each[0] for each in headers], np.cumsum([0, *(each[1][0] for each in headers)])
        self.files = [path.open("rb", buffering=0) for path in self.paths]  # a buffer would read ten clips for one
        weakref.finalize(self, lambda files: [file.close() for file in files], self.files)
        first_rows = np.searchsorted(video_of_clip, np.arange(len(videos)))
        shift = self.starts[volume] + videos["first"].to_numpy() - first_rows
        self.places = shift[video_of_clip] + np.arange(len(video_of_clip))  # in the volumes end to end
        self.shape = (len(self.places), *headers[0][1][1:])

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, *within = key if isinstance(key, tuple) else (key,)
        places = np.ravel(wanted := self.places[rows])
        volumes = np.searchsorted(self.starts, places, side="right") - 1
        runs = np.flatnonzero((np.diff(places, prepend=-2) != 1) | (np.diff(volumes, prepend=-1) != 0)).tolist()
        found, local = np.empty((len(places), *self.shape[1:]), self.dtype), (places - self.starts[volumes]).tolist()
        reads = [
            (self.files[volume], self.offsets[volume] + local[first] * found.strides[0], found[first:stop])
            for volume, (first, stop) in zip(volumes[runs].tolist(), pairwise([*runs, len(places)]))
        ]
        for file, offset, into in reads if hasattr(os, "posix_fadvise") else ():  # the disk then fetches many at once
            os.posix_fadvise(file.fileno(), offset, into.nbytes, os.POSIX_FADV_WILLNEED)
        with self.lock:
            for file, offset, into in reads:
                file.seek(offset)
                file.readinto(into.data)
        return found.reshape(*wanted.shape, *self.shape[1:])[(slice(None),) * wanted.ndim + tuple(within)]
