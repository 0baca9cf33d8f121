"""The HDF5 file. It is written whole and moved into place, so readers need no lock and never see half."""

from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from ..common.errors import UserError
from ..common.files import atomic
from ..common.formats import Format
from ..manifests.event_places import padding_frames
from ..model.adapter import Adapter
from .contents import Cache, Clips, Queries

FORMAT = Format("prvr cache", 1)
CLIPS_A_COPY = 1024  # a good size for the parts that `write_cache` is given


def write_cache(path: Path, cache: Cache, parts: Iterable[Clips], clips: int) -> None:
    """Write `cache` with `clips` clips in place of its own, holding only one of their `parts` at a time."""
    queries = cache.queries
    # Through a Python file, a full disk is an ordinary OSError.
    with atomic(path) as scratch, scratch.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs["prvr"] = FORMAT.dumps(cache.about)
        file["model/adapter"] = np.frombuffer(cache.adapter.dumps(), np.uint8)
        _write_table(file.create_group("videos"), cache.videos)
        if len(queries.table):
            _write_table(file.create_group("queries"), queries.table)
            file["queries/windows"], file["queries/embeddings"] = queries.windows, queries.embeddings
        file["bank/embeddings"] = cache.bank.astype(np.float16)
        if queries.false_embeddings is not None:
            file["queries/false_embeddings"] = queries.false_embeddings
        if cache.events is not None:
            _write_table(file.create_group("events"), cache.events)
        start = 0
        for part in parts:
            for name, array in part.arrays().items():
                dataset = file.require_dataset(f"clips/{name}", (clips, *array.shape[1:]), array.dtype)
                dataset[start : start + len(array)] = array
            start += len(part.video)
        assert start == clips


def open_cache(path: str | Path) -> Cache:
    """Read all but the frame embeddings, which stay on disk until they are sliced."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"There is no cache at {path}. Make one with prvr-cache build, or prvr-search index.")
    try:
        file: Any = _open_to_read(path)
        about = FORMAT.loads(file.attrs.get("prvr", ""), path)
        clips = {each.name: file["clips"][each.name] for each in fields(Clips) if each.name in file["clips"]}
        cache = Cache(
            Adapter.loads(file["model/adapter"][:].tobytes(), path),
            _read_table(file["videos"]),
            Clips(**{name: data if data.dtype == np.float16 else data[:] for name, data in clips.items()}),
            _read_queries(file["queries"]) if "queries" in file else Queries.none(),
            file["bank/embeddings"][:],
            about,
            _read_table(file["events"]) if "events" in file else None,
            path,
        )
        return _with_padding_marked(cache)
    except (OSError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged or is not a prvr cache ({error}). Move it away, and build again.") from None


def _open_to_read(path: Path) -> h5py.File:
    """Some file systems cannot lock. Yet HDF5 refuses a file that this process has open with other flags."""
    try:
        return h5py.File(path, "r")
    except OSError:
        return h5py.File(path, "r", locking=False)


def _with_padding_marked(cache: Cache) -> Cache:
    """Version 0.1.0 did not store it."""
    clips, slots = cache.clips, cache.about.get("event_slots")
    if clips.padding is not None or not slots:
        return cache
    padding = padding_frames(cache.queries.video, clips.video, slots, clips.times.shape[1])
    return replace(cache, clips=replace(clips, padding=padding)) if padding.any() else cache


def _read_queries(group: Any) -> Queries:
    false_embeddings = group["false_embeddings"][:] if "false_embeddings" in group else None
    return Queries(_read_table(group), group["windows"][:], group["embeddings"][:], false_embeddings)


def _write_table(group: h5py.Group, table: pd.DataFrame) -> None:
    for name, column in table.items():
        if pd.api.types.is_numeric_dtype(column):
            group[name] = column.to_numpy()
        else:
            group.create_dataset(name, data=column.fillna("").to_numpy(object), dtype=h5py.string_dtype())


def _read_table(group: h5py.Group) -> pd.DataFrame:
    columns = {name: data for name, data in group.items() if getattr(data, "ndim", None) == 1}
    return pd.DataFrame({name: data.asstr()[:] if data.dtype == object else data[:] for name, data in columns.items()})
