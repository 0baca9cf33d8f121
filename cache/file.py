"""The HDF5 file. It is written whole and moved into place, so readers need no lock and never see half."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import asdict, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import h5py
import numpy as np
import pandas as pd

from ..common.errors import UserError
from ..common.files import atomic
from ..common.formats import Format
from ..manifests.event_places import padding_frames
from ..model.adapter import Adapter
from .about import about_from_json
from .contents import Cache, Clips
from .volumes import Volumes, volume_folder

FORMAT = Format("prvr cache", 2)  # only a library that has volumes is at version 2
CLIPS_A_COPY = 1024  # a good size for the parts that `write_cache` is given
FRAMES_A_CHUNK = 8
GROUPS = {each.name: each.type for each in fields(Cache) if each.name not in ("adapter", "about", "path")}
ARRAY = "embeddings"  # the name of the one dataset in a group that is a bare array


def write_cache(
    path: Path,
    cache: Cache,
    parts: Iterable[Clips],
    clips: int,
    tokens: Iterable[np.ndarray] = (),
    sparse: bool = False,
) -> None:
    """Write `cache` with `clips` clips in place of its own, holding only one of their `parts` at a time.

    Likewise with each query's `tokens`, which are read first. If `sparse`, padding takes no room.
    """
    # Through a Python file, a full disk is an ordinary OSError.
    with atomic(path) as scratch, scratch.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs["prvr"] = replace(FORMAT, version=1 + ("volume" in cache.videos)).dumps(asdict(cache.about))
        file["model/adapter"] = np.frombuffer(cache.adapter.dumps(), np.uint8)
        _write_tokens(file, iter(tokens))
        for name in sorted(GROUPS.keys() - {"clips", "tokens"}):
            if (value := getattr(cache, name)) is not None and len(getattr(value, "table", [0])):
                _write_group(file.create_group(name), value)
        start = 0
        for part in parts:
            for name, array in part.arrays().items():
                shape = (clips, *array.shape[1:])
                if sparse and name == "embeddings" and part.padding is not None:
                    _write_real_frames(file, shape, start, part)
                else:
                    file.require_dataset(f"clips/{name}", shape, array.dtype)[start : start + len(array)] = array
            start += len(part.video)
        assert start == clips


def _write_real_frames(file: Any, shape: tuple[int, ...], start: int, part: Clips) -> None:
    """A chunk that is never written takes no room. Whole chunks go straight to the file, past HDF5's own cache."""
    size, fill = min(shape[1], FRAMES_A_CHUNK), shape[2] ** -0.5
    dataset = file.require_dataset("clips/embeddings", shape, np.float16, chunks=(1, size, shape[2]), fillvalue=fill)
    for row, length in enumerate(part.lengths().tolist()):
        for first in range(0, length, size):
            frames = part.embeddings[row, first : min(first + size, length)]
            if len(frames) < size:
                frames = np.vstack([frames, np.full((size - len(frames), shape[2]), fill, np.float16)])
            dataset.id.write_direct_chunk((start + row, first, 0), frames)


def _write_tokens(file: Any, tokens: Iterator[np.ndarray]) -> None:
    lengths: list[int] = []
    while some := list(islice(tokens, CLIPS_A_COPY)):
        rows = np.concatenate(some, dtype=np.float16)
        if not lengths:
            width = rows.shape[1]
            file.create_dataset("tokens/features", (0, width), np.float16, maxshape=(None, width), chunks=(64, width))
        features = file["tokens/features"]
        features.resize(len(features) + len(rows), 0)
        features[-len(rows) :] = rows
        lengths += map(len, some)
    if lengths:
        file["tokens/ends"] = np.cumsum(lengths)


def open_cache(path: str | Path) -> Cache:
    """Read all but the frame embeddings, which stay on disk until they are sliced."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"There is no cache at {path}. Make one with prvr-cache build, or prvr-search index.")
    stamp = path.stat().st_mtime_ns
    try:
        file: Any = _open_to_read(path)
        about = about_from_json(FORMAT.loads(file.attrs.get("prvr", ""), path))
        groups = {name: _read_group(file[name], kind) for name, kind in GROUPS.items() if name in file}
        adapter = Adapter.loads(file["model/adapter"][:].tobytes(), path)
        cache = _with_padding_marked(Cache(adapter, **groups, about=about, path=path))
        if "volume" not in cache.videos and cache.clips.embeddings is None:
            raise KeyError("it has no embeddings")
    except (OSError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged or is not a prvr cache ({error}). Move it away, and build again.") from None
    if "volume" not in cache.videos:
        return cache
    try:
        return replace(cache, clips=replace(cache.clips, embeddings=Volumes(path, cache.videos, cache.clips.video)))
    except (OSError, ValueError, EOFError) as error:
        if path.stat().st_mtime_ns != stamp:  # indexing has just replaced it, and one of its volumes
            return open_cache(path)
        raise UserError(
            f"{path} keeps its frames in {volume_folder(path)}, which is missing or damaged ({error}). "
            "Copy, move and rename the two together."
        ) from None


def _open_to_read(path: Path) -> h5py.File:
    """Some file systems cannot lock. Yet HDF5 refuses a file that this process has open with other flags."""
    try:
        return h5py.File(path, "r")
    except OSError:
        return h5py.File(path, "r", locking=False)


def _with_padding_marked(cache: Cache) -> Cache:
    """Version 0.1.0 did not store it."""
    clips, slots = cache.clips, not cache.library and cache.data.event_slots
    if clips.padding is not None or not slots:
        return cache
    padding = padding_frames(cache.queries.video, clips.video, slots, clips.times.shape[1])
    return replace(cache, clips=replace(clips, padding=padding)) if padding.any() else cache


def _write_group(group: h5py.Group, value: Any) -> None:
    if isinstance(value, pd.DataFrame):
        _write_table(group, value)
    elif isinstance(value, np.ndarray):
        group[ARRAY] = value.astype(np.float16)
    else:
        for name, member in ((each.name, getattr(value, each.name)) for each in fields(value)):
            if isinstance(member, pd.DataFrame):
                _write_table(group, member)
            elif member is not None:
                group[name] = member


def _read_group(group: Any, kind: Any) -> Any:
    """In a dataclass, arrays of float16 are the large ones, and stay on disk."""
    kind = next(iter(get_args(kind)), kind)  # of `Kind | None`
    if kind in (pd.DataFrame, np.ndarray):
        return _read_table(group) if kind is pd.DataFrame else group[ARRAY][:]
    stored = {each.name: group[each.name] for each in fields(kind) if each.name in group}
    tables = {each.name: _read_table(group, stored) for each in fields(kind) if each.type is pd.DataFrame}
    return kind(**tables, **{name: data if data.dtype == np.float16 else data[:] for name, data in stored.items()})


def _write_table(group: h5py.Group, table: pd.DataFrame) -> None:
    for name, column in table.items():
        if pd.api.types.is_numeric_dtype(column):
            group[name] = column.to_numpy()
        else:
            group.create_dataset(name, data=column.fillna("").to_numpy(object), dtype=h5py.string_dtype())


def _read_table(group: h5py.Group, others: Container[str] = ()) -> pd.DataFrame:
    columns = {name: data for name, data in group.items() if getattr(data, "ndim", None) == 1 and name not in others}
    return pd.DataFrame({name: data.asstr()[:] if data.dtype == object else data[:] for name, data in columns.items()})
