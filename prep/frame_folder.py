"""Take chosen frames from a folder of numbered images, the form in which TVR comes."""

import os
import re
from itertools import pairwise
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.error import FFmpegError

from .decode import Choose, Jpegs
from .picture import DECODER_OPTIONS, Squarer, Unreadable
from .timeline import Timeline

FRAME_NAME = re.compile(r"(?:[^.].*?)??(\d+)\.(jpe?g|png)", re.IGNORECASE)


def numbered_frames(folder: Path) -> list[tuple[int, str]]:
    matches = map(FRAME_NAME.fullmatch, os.listdir(folder))  # noqa: PTH208 (TVR has five million)
    return sorted((int(match[1]), match[0]) for match in matches if match)


def sample_folder(folder: Path, frame_rate: float, choose: Choose) -> tuple[Timeline, Jpegs]:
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
    squarer, jpegs = Squarer(), {}
    for index in np.unique(choose(timeline)).tolist():
        name = frames[index][1]
        try:
            (frame,) = decoder.decode(av.Packet((folder / name).read_bytes()))
        except (FFmpegError, ValueError):
            raise Unreadable(f"its frame {name} is damaged") from None
        jpegs[index] = squarer.jpeg(frame)
    return timeline, jpegs
