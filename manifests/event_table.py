"""The table of events, and the queries that their prompts make."""

import math
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from ..common.errors import UserError
from ..common.formats import digest
from .events import Role, VerbSwapper
from .records import Record

EVENTS = pa.schema(
    {
        **dict.fromkeys(["video_id", "split"], pa.string()),
        **dict.fromkeys(["event", "annotator"], pa.int64()),
        **dict.fromkeys(["start", "end"], pa.float64()),
        **dict.fromkeys(["verb", "verb_id", "prompt"], pa.string()),
        "roles": pa.list_(pa.struct(dict.fromkeys(Role._fields, pa.string()))),
        "votes": pa.list_(pa.string()),
    }
)


def tabulate_events(
    records: list[Record], durations: dict[tuple[str, str], float | None]
) -> tuple[list[Record], pd.DataFrame]:
    """Number each video's events by time. Returns a query an event, in that order, and every annotator's rows."""
    by_video: defaultdict[tuple[str, str], defaultdict[tuple, list]] = defaultdict(lambda: defaultdict(list))
    at_once: Counter[tuple] = Counter()
    for record in records:
        if record.event is None or len(record.windows) > 1:
            raise UserError(f"{record.where}: among events, each row needs a verb, roles and at most one moment.")
        video = (record.video_id, str(record.split))
        start, end = record.windows[0] if record.windows else (0.0, math.inf)
        if max(start, 0) >= min(end, durations[video] or math.inf):
            raise UserError(f"{record.where}: the event is reversed, empty or after its video's end. Mend its times.")
        at_once[key := (video, start, end, record.event.annotator)] += 1
        by_video[video][start, end, at_once[key]].append(record)

    swapper, queries, rows = VerbSwapper(record.event for record in records if record.event), [], []
    for (video_id, split), events in by_video.items():
        for number, ((start, end, _), told) in enumerate(sorted(events.items(), key=lambda item: item[0])):
            told.sort(key=lambda record: record.event.annotator)
            place = {"video_id": video_id, "split": split, "event": number, "start": max(start, 0.0)}
            place["end"] = min(end, durations[video_id, split] or math.inf)
            rows += [place | vars(each.event) | {"roles": [r._asdict() for r in each.event.roles]} for each in told]
            twins = []
            if split != "train" and not told[0].event.prompt:
                twins = swapper.swap(told[0].event, 1, np.random.default_rng(int(digest(video_id, number), 16)))
            queries.append(replace(told[0], query_id=None, false_text=twins[0].template() if twins else None))
    return queries, pd.DataFrame(rows)
