"""Readers of other tools' feature files. Each holds arrays by a key, and reads one at a time."""

import ast
import json
import math
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from ...common.errors import UserError
from ...common.files import read_text

POOLED = "pooled"  # an attribute of a query's tokens in HDF5, which other tools pass over
STRING = r"""u?(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")"""
VIDEO_ENTRY = re.compile(rf"({STRING})\s*:\s*(\[(?:\s*+{STRING}\s*+,?)*+\s*\])")


class Text(NamedTuple):
    tokens: np.ndarray | None  # [L,D]
    pooled: np.ndarray | None  # [D]


class Store:
    path: Path
    keys: Collection[str]

    def length(self, key: str) -> int:
        return len(self.video(key))

    def video(self, key: str) -> np.ndarray:
        """[T,D]"""
        raise NotImplementedError

    def text(self, key: str) -> Text:
        raise NotImplementedError

    def files(self) -> list[Path]:
        return sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]


class BigFile(Store):
    """MS-SL's folder: one file of float32 rows, their ids, and each video's ids."""

    def __init__(self, path: Path) -> None:
        self.path = path
        for name in ("shape.txt", "id.txt", "video2frames.txt"):
            if not (path / name).is_file():
                raise UserError(f"{path} has a feature.bin, but no {name}. Unpack the features again.")
        self.row_of = {name: row for row, name in enumerate(read_text(path / "id.txt").split())}
        shape = re.fullmatch(r"\s*(\d+)\s+(\d+)\s*", read_text(path / "shape.txt"))
        rows, self.width = map(int, shape.groups()) if shape else (0, 0)
        if (size := (path / "feature.bin").stat().st_size) != 4 * rows * self.width or rows != len(self.row_of):
            raise UserError(
                f"The files in {path} disagree: shape.txt gives {rows:,} rows of {self.width:,}, id.txt has "
                f"{len(self.row_of):,} ids, and feature.bin has {size:,} bytes. Download or unpack them again."
            )
        # It is a Python literal. Taken an entry at a time, nothing in it can run, and memory stays small.
        listed = read_text(path / "video2frames.txt")
        self.keys = self.frames = {ast.literal_eval(name): ids for name, ids in VIDEO_ENTRY.findall(listed)}
        if VIDEO_ENTRY.sub("", listed).strip("{}, \t\r\n") or not listed.rstrip().endswith("}"):
            raise UserError(f"{path}/video2frames.txt is not a plain dict of lists of ids. Unpack the features again.")
        self._rows: dict[str, np.ndarray] = {}

    def length(self, key: str) -> int:
        return len(self.rows(key))

    def rows(self, key: str) -> np.ndarray:
        if key not in self._rows:
            try:
                self._rows[key] = np.array([self.row_of[name] for name in _strings(self.frames[key])], int)
            except KeyError as error:
                raise UserError(f"{self.path}/id.txt lacks the frame {error} of {key}. Unpack it again.") from None
        return self._rows[key]

    def video(self, key: str) -> np.ndarray:
        rows = self.rows(key)
        features = np.empty((len(rows), self.width), "<f4")
        breaks = np.flatnonzero(np.diff(rows) != 1) + 1
        with (self.path / "feature.bin").open("rb", buffering=0) as file:  # the rows may lie far apart
            for first, stretch in zip(rows[[0, *breaks]].tolist(), np.split(features, breaks)):
                file.seek(4 * self.width * first)
                file.readinto(stretch.data)
        return features


def _strings(literal: str) -> list[str]:
    """Most lists are JSON but for their quotes, and json reads them ten times as fast as ast."""
    is_plain = not re.search(r"""[\\"]|[\[\s,]u'|,\s*\]""", literal)
    return json.loads(literal.replace("'", '"'), strict=False) if is_plain else ast.literal_eval(literal)


class HDF5(Store):
    """A dataset for each video, or for each query."""

    def __init__(self, path: Path) -> None:
        with _reading(path):
            self.path, self.file = path, h5py.File(path, "r")
            self.keys = dict.fromkeys(self.file)

    def length(self, key: str) -> int:
        with _reading(self.path, key):
            return math.prod(self._open(key).shape[:-1])

    def video(self, key: str) -> np.ndarray:
        with _reading(self.path, key):
            return self._read(self._open(key))

    def text(self, key: str) -> Text:
        with _reading(self.path, key):
            rows = self._read(dataset := self._open(key))
            if h5py.h5a.exists(dataset, POOLED.encode()):
                return Text(rows, _rows(h5py.Dataset(dataset).attrs[POOLED])[0])
            return Text(None, rows[0]) if len(rows) == 1 else Text(rows, None)

    def _open(self, key: str) -> Any:
        """For many small datasets, h5py's low-level calls are several times as fast as its objects."""
        return h5py.h5d.open(self.file.id, key.encode())

    @staticmethod
    def _read(dataset: Any) -> np.ndarray:
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values := np.empty(dataset.shape, dataset.dtype))
        return _rows(values)


class NpzFolder(Store):
    """Moment-DETR's: VIDEO.npz, or qidQID.npz."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        self.path = path
        self.keys = self.by_key = {file.stem.removeprefix(prefix): file for file in path.glob(f"{prefix}*.npz")}

    def length(self, key: str) -> int:
        with _reading(file := self.by_key[key]), zipfile.ZipFile(file) as npz, npz.open("features.npy") as member:
            short = np.lib.format.read_magic(member) == (1, 0)
            header = (np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0)(member)
            return math.prod(header[0][:-1])

    def video(self, key: str) -> np.ndarray:
        with _reading(file := self.by_key[key]), np.load(file) as arrays:
            return _rows(arrays["features"])

    def text(self, key: str) -> Text:
        with _reading(file := self.by_key[key]), np.load(file) as arrays:
            pooled = _rows(arrays["pooler_output"])[0] if "pooler_output" in arrays else None
            has_tokens = "last_hidden_state" in arrays or pooled is None
            return Text(_rows(arrays["last_hidden_state"]) if has_tokens else None, pooled)


def _rows(array: Any) -> np.ndarray:
    values = np.asarray(array, np.float32)
    if sum(size > 1 for size in values.shape[:-1]) > 1:
        raise ValueError(f"its shape is {values.shape}, and not rows by width")
    return values.reshape(-1, values.shape[-1])


@contextmanager
def _reading(path: Path, key: str = "") -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        KeyError,
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
        EOFError,
        zipfile.BadZipFile,
    ) as error:
        where = f"{path}, {key}" if key else path
        raise UserError(f"{where} is damaged or holds no features ({error}). Download it again.") from None
