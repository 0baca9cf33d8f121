"""Readers for the files that only one benchmark has. Each takes the file, and its companion if there is one."""

import csv
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..common.errors import UserError
from ..common.files import read_lines, read_text
from .events import Event, parse_roles
from .readers import parse_json, read_annotations, text_lines
from .records import Record, make_record
from .times import parse_seconds

EVENT_SECONDS = 2


def read_usual(path: Path, companion: Path | None) -> Iterator[Record]:
    """Any of the common forms. The companion is Charades' CSV of video lengths."""
    rows = _csv_rows(companion, "id", "length") if companion else []
    durations = {row["id"]: parse_seconds(where, row["length"]) for where, row in rows}
    return (replace(each, duration=each.duration or durations.get(each.video_id)) for each in read_annotations(path))


def read_activitynet(path: Path, companion: Path | None) -> Iterator[Record]:
    """The companion is val_2, against which dense captions are scored too."""
    others: defaultdict[str, list[list[object]]] = defaultdict(list)
    for record in read_annotations(companion) if companion and companion != path else []:
        others[record.video_id] += [[*window, record.text.strip()] for window in record.windows]
    stored = {video: json.dumps(events) for video, events in others.items()}
    return (replace(record, other_captions=stored.get(record.video_id)) for record in read_annotations(path))


def read_tvr(path: Path, companion: Path | None) -> Iterator[Record]:
    """Test-public's queries name no video. Its companion lists the videos."""
    if "test_public" not in path.name:
        yield from read_annotations(path)
        return
    if companion is None:
        raise UserError(f"{path} names no videos. Put TVR's tvr_video2dur_idx.json, which lists them, beside it.")
    where = str(companion)
    try:
        for video, (duration, _) in parse_json(companion, read_text(companion))["test_public"].items():
            yield Record(where, video, "", duration=float(duration))
        for number, line in text_lines(path):
            where, row = f"{path}, line {number}", parse_json(path, line, number)
            yield replace(make_record(where, video="?", text=row["desc"], query_id=row["desc_id"]), video_id="")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{where}: this is not as TVR has it ({error!r}). Download the file again.") from None


def read_lsmdc(path: Path, companion: Path | None) -> Iterator[Record]:
    """Despite its name, tab-separated and without a header. The times are the film's, and the clips come cut."""
    for number, line in text_lines(path):
        if len(cells := line.split("\t")) != 6:
            raise UserError(f"{path}, line {number}: expected six cells with tabs between. Use LSMDC's own file.")
        yield make_record(f"{path}, line {number}", video=cells[0], text=cells[5])


def read_velociti(path: Path, companion: Path | None) -> Iterator[Record]:
    """The current table of all tests, or an older CSV of one test."""
    if path.suffix == ".parquet":
        rows = [(f"{path}, row {n}", row) for n, row in enumerate(pd.read_parquet(path).to_dict("records"), 1)]
    elif path.suffix == ".jsonl":
        rows = [(f"{path}, line {number}", parse_json(path, line, number)) for number, line in text_lines(path)]
    else:
        rows = _csv_rows(path, "video_id")
    for where, row in rows:
        match row:
            case {"test_name": str(test), "pos": true, "neg": str(false), "video_id": str(video)}:
                pass
            case {"gt": "cap1" | "cap2" as right, "cap1": str(), "cap2": str(), "video_id": str(video)}:
                test, true, false = path.stem, row[right], row["cap2" if right == "cap1" else "cap1"]
            case _:
                raise UserError(f"{where}: expected test_name, video_id, pos and neg. Use VELOCITI's own files.")
        record = make_record(where, video=re.sub(r"\.\w+$", "", video), text=true, type=test)
        yield replace(record, false_text=false)


def read_vidsitu(path: Path, companion: Path | None) -> Iterator[Record]:
    """An item a clip and annotator. The companion has ten more annotators' votes on each verb."""
    annotators: Counter[str] = Counter()
    where = str(companion)
    try:
        infos = parse_json(companion, read_text(companion)) if companion else []
        votes = {info["vid_seg_int"]: info.get("vbid_lst", {}) for info in infos}
        for number, item in enumerate(parse_json(path, read_text(path)), 1):
            where = f"{path}, item {number}"
            video = item["Ev1"]["vid_seg_int"]
            for index in range(5):
                entry = item[f"Ev{index + 1}"]
                order = sorted(entry["Args"], key=lambda key, entry=entry: int(entry["Arg_List"][key]))
                roles = parse_roles({key: entry["Args"][key] for key in order})
                voted = votes.get(video, {}).get(f"Ev{index + 1}", [])
                event = Event(entry["Verb"], roles, entry["VerbID"], voted, annotators[video])
                window = [float(EVENT_SECONDS * edge) for edge in (index, index + 1)]
                yield Record(where, video, event.template(), [window], 5.0 * EVENT_SECONDS, event=event)
            annotators[video] += 1
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{where}: this is not a VidSitu record ({error!r}). Download the file again.") from None


def read_kinetics(path: Path, companion: Path | None) -> Iterator[Record]:
    """Events with a verb, and as yet no roles. One YouTube video may give several clips."""
    for where, row in _csv_rows(path, "label", "youtube_id", "time_start", "time_end"):
        start, end = (int(parse_seconds(where, row[name])) for name in ("time_start", "time_end"))
        yield make_record(where, video=f"{row['youtube_id']}_{start:06}_{end:06}", verb=row["label"], roles={})


def _csv_rows(path: Path, *columns: str) -> list[tuple[str, Any]]:
    rows = csv.DictReader(read_lines(path))
    if not set(columns) <= set(rows.fieldnames or ()):
        raise UserError(f"{path} needs the columns {', '.join(columns)}. Use the benchmark's own file.")
    return [(f"{path}, line {rows.line_num}", row) for row in rows]


BENCHMARK_READERS: dict[str, Callable[[Path, Path | None], Iterator[Record]]] = {
    "activitynet": read_activitynet,
    "tvr": read_tvr,
    "lsmdc": read_lsmdc,
    "velociti": read_velociti,
    "vidsitu": read_vidsitu,
    "ksrl": read_kinetics,
}
