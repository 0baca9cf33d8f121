"""Take chosen frames from a folder of numbered images, the form in which TVR comes."""

import os
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.error import FFmpegError

from ..common.errors import Unreadable
from .decode import Choose, Kept
from .picture import AS_JPEG, DECODER_OPTIONS, MAX_PIXELS, Keeping
from .timeline import Timeline

FRAME_NAME = re.compile(r"(?:[^.].*?)??(\d+)\.(jpe?g|png)", re.IGNORECASE)


@dataclass(frozen=True)
class HeldFrames:
    """A folder of frames that was read out of an archive."""

    label: str
    files: dict[str, bytes]

    def __str__(self) -> str:
        return self.label


Media = Path | HeldFrames


def numbered_frames(folder: Media) -> list[tuple[int, str]]:
    names = os.listdir(folder) if isinstance(folder, Path) else folder.files  # noqa: PTH208 (TVR has five million)
    return sorted((int(match[1]), match[0]) for match in map(FRAME_NAME.fullmatch, names) if match)


def read_frame(folder: Media, name: str) -> bytes:
    return (folder / name).read_bytes() if isinstance(folder, Path) else folder.files[name]


def sample_folder(
    folder: Media, frame_rate: float, choose: Choose, keeping: Keeping = AS_JPEG
) -> tuple[Timeline, Kept]:
    frames = numbered_frames(folder)
    for (number, name), (following, _) in pairwise(frames):
        if following != number + 1:
            raise Unreadable(f"its frames have a gap or a repeated number after {name}")
    timeline = Timeline(np.arange(len(frames)) / frame_rate, len(frames) / frame_rate)
    decoder = cast(
        av.VideoCodecContext,
        av.CodecContext.create("png" if frames[0][1][-3:].lower() == "png" else "mjpeg", "r"),
    )
    decoder.thread_count = 1
    decoder.options = DECODER_OPTIONS | {"err_detect": "explode"}
    keep, kept = keeping.of_stream(), {}
    for index in np.unique(choose(timeline)).tolist():
        name = frames[index][1]
        try:
            (frame,) = decoder.decode(av.Packet(read_frame(folder, name)))
        except FFmpegError, ValueError:
            raise Unreadable(f"its frame {name} is damaged, or has over {MAX_PIXELS:,} pixels") from None
        kept[index] = keep(frame)
    return timeline, kept
