"""Hold a file's moments against the lengths of its videos, which show times that are not in seconds."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..common.console import say
from ..common.errors import UserError
from .records import Record

SLACK_SECONDS = 1


def in_seconds(records: list[Record], measured: Mapping[str, float]) -> list[Record]:
    """Convert frame numbers that stand beside a frame rate, and refuse a file whose moments mostly miss their video."""
    by_file: defaultdict[str, list[tuple[float, ...]]] = defaultdict(list)
    for record in records:
        if duration := measured.get(record.video_id) or record.duration:
            rate = record.frame_rate or np.nan
            by_file[record.file] += [(start, end, duration, rate) for start, end in record.windows if start < end]
    in_frames = {file for file, moments in by_file.items() if moments and _are_frames(file, np.array(moments))}
    for file in sorted(in_frames):
        say(f"{file}: the times do not fit the videos as seconds, so they are read as frames at the given frame rate.")
    return [from_frames(record) if record.file in in_frames else record for record in records]


def from_frames(record: Record) -> Record:
    windows = [[time / (record.frame_rate or 1) for time in window] for window in record.windows]
    return replace(record, windows=windows, frame_rate=None, was_in_frames=True)


def _are_frames(file: str, moments: np.ndarray) -> bool:
    starts, ends, durations, rates = moments.T
    whole = not (moments[:, :2] % 1).any()
    if whole and np.mean(ends > durations + SLACK_SECONDS) >= 0.5 and (starts / rates < durations).all():
        return True
    outside = (starts >= durations) | (ends > 2 * durations + SLACK_SECONDS)
    if outside.mean() <= 0.5:
        return False
    example, reach = int(outside.argmax()), np.median((ends / durations)[outside])
    if not (moments[:, :2] % 60).any() and reach <= 61:
        guess = "A spreadsheet may have taken minutes and seconds for hours and minutes. Write 0:01:05 for 1:05"
    elif reach > 61:
        guess = "They look like milliseconds. If so, call the columns 'start_ms' and 'end_ms'"
    elif whole:
        guess = "They look like frame numbers. If so, call the columns 'start_frame' and 'end_frame', and add 'fps'"
    else:
        guess = "They may be times in longer recordings. Give seconds from the start of each file"
    raise UserError(
        f"{file}: {outside.sum():,} of {len(outside):,} moments lie outside their video, such as "
        f"{starts[example]:g} to {ends[example]:g} in one of {durations[example]:.1f} s. {guess}."
    )
