"""The dataset folder: `dataset.json` and the tables, written by prep and read by every later stage."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng import zlib_ng

from ..common.errors import UserError
from ..common.files import write_atomic
from ..common.formats import Format, Json, digest
from ..common.remote import byte_reader, is_remote
from ..common.settings import checked
from ..manifests.benchmarks import stored_benchmark
from ..manifests.event_places import padding_frames
from ..manifests.event_table import EVENTS
from ..manifests.manifest import QUERIES, VIDEOS
from ..video.sampler import frames_at_rate
from .samples import ABOUT_BYTES, read_about
from .sampling import Sampling

FORMAT = Format(
    "prvr dataset",
    1,
    keys=("name", "benchmark", "sampling", "packed", "splits"),
    remedy="Run its prvr-prep command again, which keeps the shards.",
)
INFO = "dataset.json"
CLIPS = pa.schema(
    {
        **dict.fromkeys(["video_id", "split", "shard"], pa.string()),
        **dict.fromkeys(["offset", "size", "crc32"], pa.int64()),
        **dict.fromkeys(["start", "end"], pa.float64()),
    }
)
LINES = pa.schema({"video_id": pa.string(), "start": pa.float64(), "end": pa.float64(), "text": pa.string()})
QUERY_COLUMNS = ["id", "text", "video", "type", "false_text", "saliency"]
SCHEMAS = {"videos": VIDEOS, "queries": QUERIES, "clips": CLIPS, "events": EVENTS, "lines": LINES}


def read_info(folder: Path) -> Json | None:
    path = folder / INFO
    return FORMAT.loads(path.read_bytes(), path) if path.exists() else None


def sampling_in(info: Json, folder: Path | str) -> Sampling:
    return checked(Sampling, info["sampling"], f"{folder}/{INFO}")


def write_info(folder: Path, info: Json) -> None:
    write_atomic(folder / INFO, FORMAT.dumps(info))


def write_dataset(folder: Path, info: Json, tables: dict[str, pd.DataFrame]) -> bool:
    """Write what differs, and say whether anything did. In between, the folder is marked as unfinished."""
    files = {folder / f"{name}.parquet": _parquet(table, SCHEMAS[name]) for name, table in tables.items()}
    changed = {path: data for path, data in files.items() if not path.exists() or path.read_bytes() != data}
    if not changed and digest(read_info(folder)) == digest(info):
        return False
    write_info(folder, info | {"packed": False})
    for path, data in changed.items():
        write_atomic(path, data)
    write_info(folder, info)
    return True


def _parquet(table: pd.DataFrame, schema: pa.Schema) -> bytes:
    extras = pa.Schema.from_pandas(table.drop(columns=schema.names), preserve_index=False)
    buffer = pa.BufferOutputStream()
    columns = pa.Table.from_pandas(table, pa.schema([*schema, *extras]), preserve_index=False)
    pq.write_table(columns.replace_schema_metadata(), buffer)
    return buffer.getvalue().to_pybytes()


class Dataset:
    """A dataset folder, on disk or at an s3:// or https:// address. With `manifest_only`, it need not be packed."""

    def __init__(self, folder: str | Path, manifest_only: bool = False) -> None:
        self.folder = str(folder).rstrip("/") if is_remote(folder) else Path(folder)
        self._read = byte_reader(self.folder)
        try:
            info = FORMAT.loads(self._read(INFO, 0, None), f"{self.folder}/{INFO}")
        except FileNotFoundError, NotADirectoryError:
            inside = [str(path.parent) for path in sorted(Path(folder).glob(f"*/{INFO}"))]
            advice = f"Did you mean {' or '.join(inside)}?" if inside else "Check the place, or run prvr-prep."
            raise UserError(f"{folder} is not a dataset folder: it has no {INFO}. {advice}") from None
        if not (info["packed"] or manifest_only):
            raise UserError(f"{folder} is not fully packed. Run its prvr-prep command again to finish it.")
        self.info, self.manifest_only = info, manifest_only
        self.name: str = info["name"]
        self.benchmark = stored_benchmark(info)
        self.sampling = sampling_in(info, self.folder)

    def split(self, name: str) -> Split:
        if name not in self.info["splits"]:
            raise UserError(
                f"{self.folder} has no {name} split, only {', '.join(self.info['splits'])}. "
                f"Give prvr-prep the annotations for it."
            )
        videos, queries = self.table("videos", name), self.table("queries", name)
        clips = CLIPS.empty_table().to_pandas() if self.manifest_only else self.table("clips", name)
        events = self.table("events", name) if self.sampling.events else None
        rows = pd.Index(videos["video_id"])
        for table in (queries, clips, *([] if events is None else [events])):
            table["video"] = rows.get_indexer(pd.Index(table["video_id"]))
        unknown = (queries["video"] < 0) & (queries["video_id"] != "")
        if unknown.any() or not (self.manifest_only or set(clips["video"]) == set(range(len(videos)))):
            raise UserError(f"The tables in {self.folder} name different videos. Run its prvr-prep command again.")
        return Split(self, name, videos, queries, clips.sort_values(["video", "offset"], ignore_index=True), events)

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes:
        try:
            return self._read(name, offset, size)
        except FileNotFoundError:
            raise self.damaged(name, "is missing") from None

    def damaged(self, name: str, how: str) -> UserError:
        return UserError(f"{self.folder}/{name} {how}. Copy it again, or delete it and run prvr-prep again.")

    def table(self, name: str, split: str | None = None) -> pd.DataFrame:
        content = pa.BufferReader(self.read(f"{name}.parquet"))
        try:
            table = pq.read_table(content, filters=[("split", "=", split)] if split else None)
        except pa.ArrowException, OSError:
            raise self.damaged(f"{name}.parquet", "is damaged") from None
        return table.to_pandas()


@dataclass(frozen=True)
class Split:
    """One split's tables. In `queries` and `clips`, the column `video` is a row of `videos`, or -1 if secret."""

    dataset: Dataset
    name: str
    videos: pd.DataFrame
    queries: pd.DataFrame
    clips: pd.DataFrame
    events: pd.DataFrame | None  # every annotator's

    @cached_property
    def _places(self) -> list[tuple[Any, ...]]:
        return list(self.clips[["shard", "offset", "size", "crc32"]].itertuples(index=False, name=None))

    @cached_property
    def query_table(self) -> pd.DataFrame:
        """As a cache holds it."""
        return self.queries.rename(columns={"query_id": "id"}).filter(QUERY_COLUMNS)

    @cached_property
    def video_table(self) -> pd.DataFrame:
        return self.videos.rename(columns={"video_id": "id"}).filter(["id", "duration", "content", "other_captions"])

    @cached_property
    def lines(self) -> pd.DataFrame | None:
        """Its timed text, in order: `video`, `start`, `end` and `text`."""
        if not self.dataset.info.get("lines"):
            return None
        table = self.dataset.table("lines")
        table.insert(0, "video", pd.Index(self.videos["video_id"]).get_indexer(pd.Index(table.pop("video_id"))))
        return table.loc[table["video"] >= 0].sort_values("video", kind="stable", ignore_index=True)

    @cached_property
    def windows(self) -> np.ndarray:
        """Each query's moments [Q,W,2], padded with NaN."""
        lists = self.queries["windows"]
        padded = np.full((len(lists), max([1, *map(len, lists)]), 2), np.nan)
        for row, pairs in enumerate(lists):
            padded[row, : len(pairs)] = np.reshape(list(pairs), (-1, 2))
        return padded

    @cached_property
    def padding(self) -> np.ndarray:
        """[C]: the segments at each clip's end that only fill it up."""
        slots, frames = self.dataset.sampling.events, self.dataset.sampling.frames
        if fps := self.dataset.sampling.fps:
            before = np.rint(self.clips["start"].to_numpy() * fps).astype(int)
            return frames - (frames_at_rate(self.clips["end"].to_numpy(), fps) - before)
        if not slots:
            return np.zeros(len(self.clips), int)
        return padding_frames(self.queries["video"].to_numpy(), self.clips["video"].to_numpy(), slots, frames)

    @cached_property
    def contents(self) -> list[str]:
        """Each video's fingerprint. Version 0.1.0 had it only in the samples."""
        if "content" in self.videos:
            return self.videos["content"].tolist()
        firsts = [self._places[clip] for clip in self.clips.drop_duplicates("video").index]
        with ThreadPoolExecutor(16) as threads:
            starts = threads.map(
                lambda place: self.dataset.read(place[0], place[1], min(place[2], ABOUT_BYTES)), firsts
            )
            return [read_about(start)["source"].partition("-")[0] for start in starts]

    def read_sample(self, clip: int) -> bytes:
        shard, offset, size, crc32 = self._places[clip]
        sample = self.dataset.read(shard, offset, size)
        if zlib_ng.crc32(sample) != crc32:
            raise self.dataset.damaged(shard, "is cut short or has changed")
        return sample

    def fingerprints(self) -> dict[str, str]:
        """Of the frames and of the text, apart: a mended caption leaves the first as it was."""
        frames = digest(self.clips[["video_id", "crc32"]].to_json(orient="values"))
        queries = self.queries.drop(columns="saliency", errors="ignore")  # nothing trains on it
        texts = [table.to_json(orient="values") for table in (queries, self.events) if table is not None]
        return {"frames": frames, "text": digest(texts)}

    def describe(self) -> Json:
        """What every result says of its data."""
        about = self.dataset.info["splits"][self.name]
        counts = {"videos": about["videos"], "expected_videos": about["expected_videos"]}
        counts["damaged_videos"] = len(about.get("damaged", ()))
        protocol = ", ".join(filter(None, [about["protocol"], self.dataset.info.get("labels")]))
        return {"dataset": self.dataset.name, "split": self.name, "protocol": protocol, **counts}


def coverage(described: Json) -> str:
    """A smaller gallery raises recall, so every result says how much of its own it had."""
    damaged = f", {count:,} of them damaged in places" if (count := described.get("damaged_videos")) else ""
    return f"{described['videos']:,} of {described['expected_videos']:,} videos{damaged}"
