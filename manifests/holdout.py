"""Choose the validation videos of data that name none. A video keeps its split for good."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ..common.formats import digest
from .records import Record

HELD_OUT_SHARE = 0.1


def hold_out(
    records: list[Record], earlier: Mapping[str, str] | None = None, contents: Mapping[str, str] | None = None
) -> list[Record]:
    """Split the records that are `drawn`, by each video's name alone, so that no video's split depends on another's.

    A split that a name or a content had `earlier` stays, and videos of one content share theirs.
    """
    earlier, contents = earlier or {}, contents or {}
    copies: defaultdict[str, list[str]] = defaultdict(list)
    for video_id in sorted({record.video_id for record in records if record.drawn}):
        copies[contents.get(video_id, video_id)].append(video_id)
    lots = {content: int(digest(names[0]), 16) / 16**16 for content, names in copies.items()}
    splits, new = {}, []
    for content in sorted(copies, key=lots.__getitem__):
        if had := {earlier[key] for key in (content, *copies[content]) if key in earlier}:
            splits[content] = "train" if "train" in had else "val"
        else:
            splits[content] = "val" if lots[content] < HELD_OUT_SHARE else "train"
            new.append(content)
    if new and "val" not in splits.values():
        splits[new[0]] = "val"
    elif new and len(splits) > 1 and "train" not in splits.values():
        splits[new[-1]] = "train"
    return [
        replace(record, split=splits[contents.get(record.video_id, record.video_id)]) if record.drawn else record
        for record in records
    ]
