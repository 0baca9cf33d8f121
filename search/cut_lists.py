"""Chosen moments as a spreadsheet, or as a timeline for a video editor."""

import csv
import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from av.error import FFmpegError

from ..common.errors import Unreadable
from ..common.extras import need
from ..eval.export import as_text
from ..video.streams import open_video
from .library import Library

USUAL_RATE = 25.0


@dataclass(frozen=True)
class Chosen:
    video: str
    start: float
    end: float
    query: str = ""


def as_csv(moments: list[Chosen]) -> bytes:
    """With the mark by which Excel knows UTF-8."""
    text = io.StringIO()
    rows = [(as_text(each.video), round(each.start, 3), round(each.end, 3), as_text(each.query)) for each in moments]
    csv.writer(text).writerows([("video", "start", "end", "text"), *rows])
    return text.getvalue().encode("utf-8-sig")


def as_timeline(moments: list[Chosen], library: Library) -> bytes:
    """OpenTimelineIO: the moments end to end, on a track of pictures and one of sound."""
    otio = need("opentimelineio", "timeline")
    schema, kinds = otio.schema, otio.schema.TrackKind
    pictures, sound = schema.Track("Pictures", kind=kinds.Video), schema.Track("Sound", kind=kinds.Audio)
    for moment in moments:
        file = Path(moment.video).absolute()
        rate, first, audible = _clock(file, otio)
        start, end, length = (round(rate * time) for time in (moment.start, moment.end, library.duration(moment.video)))
        whole, part = (
            otio.opentime.TimeRange(*(otio.opentime.RationalTime(each, rate) for each in frames))
            for frames in ((first, length), (first + start, max(1, end - start)))
        )
        clip = schema.Clip(file.name, schema.ExternalReference(file.as_uri(), whole), part, {"query": moment.query})
        pictures.append(clip)
        sound.append(clip.clone() if audible else schema.Gap(duration=part.duration))
    return schema.Timeline("prvr", [pictures, sound]).to_json_string().encode()


def _clock(file: Path, otio: Any) -> tuple[float, float, bool]:
    """A file's frame rate, the number that its timecode gives its first frame, and whether it has sound."""
    rate, first, audible = USUAL_RATE, 0, False
    with suppress(FFmpegError, Unreadable, ValueError):
        container, stream = open_video(file)
        with container:
            rate, audible = float(stream.guessed_rate or rate), bool(container.streams.audio)
            if code := stream.metadata.get("timecode") or container.metadata.get("timecode"):
                first = otio.opentime.from_timecode(code, rate).value
    return rate, first, audible
