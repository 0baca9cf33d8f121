"""The two tables that say what a dataset is, and the repairs that records need to fill them."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from ..common.console import messages, show_table
from ..common.errors import UserError
from .event_table import tabulate_events
from .records import Record

VIDEOS = pa.schema({"video_id": pa.string(), "split": pa.string(), "duration": pa.float64()})
QUERIES = pa.schema(
    {
        "query_id": pa.string(),
        "video_id": pa.string(),
        "split": pa.string(),
        "text": pa.string(),
        "windows": pa.list_(pa.list_(pa.float64())),
    }
)

Findings = Counter[tuple[str, str]]  # (what was found, split) -> how often


@dataclass
class Manifest:
    videos: pd.DataFrame
    queries: pd.DataFrame
    findings: Findings
    remarks: dict[str, str]  # by split: what results must say of it
    drawn: bool  # whether prvr chose the splits
    events: pd.DataFrame | None = None

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(self.videos["split"]))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"videos": self.videos, "queries": self.queries} | (
            {} if self.events is None else {"events": self.events}
        )

    def summary(self) -> list[list[object]]:
        """A row for each count and each finding, with a column a split."""
        counts = Counter((name, split) for name, table in self.tables().items() for split in table["split"])
        counts += self.findings
        labels = dict.fromkeys(label for label, _ in counts)
        return [[label, *(counts[label, split] for split in self.splits)] for label in labels]

    def show_summary(self) -> None:
        show_table(["Annotations", *self.splits], self.summary(), to=messages)


def build_manifest(records: list[Record], measured: Mapping[str, float] | None = None) -> Manifest:
    """Collapse whitespace, fit moments into their videos and give every query an id. No query is dropped.

    The `measured` length of a video takes the place of an annotated one that is missing, or far from it.
    """
    _refuse_leaks(records)
    durations: dict[tuple[str, str], float | None] = {}
    for record in records:
        video = (record.video_id, str(record.split))
        if record.video_id:
            durations[video] = durations.get(video) or record.duration
    findings: Findings = Counter()
    for (video_id, split), stated in durations.items():
        real = (measured or {}).get(video_id)
        if real and not (stated and math.isclose(stated, real, rel_tol=0.05, abs_tol=1)):
            durations[video_id, split] = real
            findings["durations corrected by the media", split] += bool(stated)

    events = None
    if any(record.event for record in records):
        records, events = tabulate_events(records, durations)
    seen: Counter[tuple[str, str]] = Counter()
    queries: dict[tuple[str, str], dict[str, Any]] = {}
    for record in (record for record in records if record.text):
        split = str(record.split)
        video = (record.video_id, split)
        query_id = record.query_id or f"{record.video_id}#{seen[video]}"
        seen[video] += 1
        if (query_id, split) in queries:
            raise UserError(f"{record.where}: the query id '{query_id}' is used twice. Give each query its own.")
        text = " ".join(record.text.split())
        limit = durations.get(video) or math.inf
        clipped = [[max(start, 0.0), min(end, limit)] for start, end in record.windows]
        windows = [window for window in clipped if window[0] < window[1]]
        findings["texts with whitespace mended", split] += text != record.text
        findings["moments converted from frames", split] += record.was_in_frames * len(record.windows)
        findings["moments clipped to their video", split] += sum(each not in record.windows for each in windows)
        findings["moments dropped: reversed, empty or outside", split] += len(clipped) - len(windows)
        findings["queries without a moment", split] += not windows
        row = {
            "query_id": query_id,
            "video_id": record.video_id,
            "split": split,
            "text": text,
            "windows": windows,
        }
        extras = {"type": record.type, "false_text": record.false_text and " ".join(record.false_text.split())}
        extras["saliency"] = json.dumps(record.saliency, separators=(",", ":")) if record.saliency else None
        queries[query_id, split] = row | {name: value for name, value in extras.items() if value}

    table = pd.DataFrame(list(queries.values()))
    shared = table.groupby(["split", "text"])["video_id"].transform("nunique") > 1
    findings.update(("queries whose text is also on another video", split) for split in table["split"][shared])
    videos = pd.DataFrame([(*video, duration or math.nan) for video, duration in durations.items()])
    videos = videos.set_axis(VIDEOS.names, axis=1)
    if others := {record.video_id: record.other_captions for record in records if record.other_captions}:
        videos["other_captions"] = [others.get(video_id, "") for video_id in videos["video_id"]]
    remarks = {str(record.split): record.remark for record in records if record.remark}
    return Manifest(videos, table, +findings, remarks, records[0].drawn, events)


def _refuse_leaks(records: list[Record]) -> None:
    trained = {record.video_id: record.where for record in records if record.split == "train"}
    for record in records:
        if record.split != "train" and record.video_id in trained:
            raise UserError(
                f"{record.where}: the {record.split} video '{record.video_id}' is also in train "
                f"({trained[record.video_id]}), which would inflate its scores. Keep it in one split."
            )
