"""Cut a span out of a video, with the pictures and the clock that sampling sees."""

import heapq
from collections.abc import Iterator
from fractions import Fraction
from itertools import starmap
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..common.files import atomic
from .colour import BT709, UNSPECIFIED, is_hdr, known_matrix
from .picture import Screen, readable
from .playback import on_screen
from .sound import sound_between
from .streams import open_video

MAX_RATE, STILLS_RATE = 60, 10  # frames a second
SAMPLE_RATE = 48_000
LIMITED_RANGE = 1


def write_excerpt(source: Path, start: float, end: float, target: Path, height: int | None = None) -> None:
    """Write an MP4 that any browser plays. It is encoded again, as only that is accurate to the frame."""
    with atomic(target) as scratch, readable(), scratch.open("wb+") as file, av.open(file, "w", format="mp4") as clip:
        container, film = open_video(source)
        with container:
            rate = Fraction(min(float(film.guessed_rate or 25), MAX_RATE)).limit_denominator(1001)
            screen, audible = Screen(film.sample_aspect_ratio, height), bool(container.streams.audio)
        rate = rate if rate >= 1 else Fraction(STILLS_RATE)
        video = clip.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"})
        audio = clip.add_stream("aac", SAMPLE_RATE, layout="stereo") if audible else None
        moments = (start + (n + 0.5) / rate for n in range(max(1, round((end - start) * rate))))
        pictures = pictures_for(on_screen(source, moments), screen, video, rate)
        sound = starmap(sound_frame, sound_between(source, start, end, SAMPLE_RATE, 2))
        for frame in heapq.merge(pictures, sound, key=lambda frame: frame.time):
            stream: Any = video if isinstance(frame, av.VideoFrame) else audio
            clip.mux(stream.encode(frame))
        for stream in filter(None, [video, audio]):
            clip.mux(stream.encode())


def pictures_for(
    frames: Iterator[av.VideoFrame], screen: Screen, stream: av.VideoStream, rate: Fraction
) -> Iterator[Any]:
    """The first also gives `stream` its size and its tags."""
    shown, picture, encoder = None, av.VideoFrame(), stream.codec_context
    for number, frame in enumerate(frames):
        if shown is None:
            tags = known_matrix(frame) or BT709, frame.color_primaries, frame.color_trc
            encoder.colorspace, encoder.color_primaries, encoder.color_trc = [BT709] * 3 if is_hdr(frame) else tags
            encoder.color_range = LIMITED_RANGE
        if frame is not shown:
            matrix = "ITU601" if encoder.colorspace == UNSPECIFIED else encoder.colorspace
            picture = av.VideoFrame.from_ndarray(screen.rgb(frame))
            picture = picture.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=LIMITED_RANGE)
        if shown is None:
            encoder.width, encoder.height = picture.width, picture.height
        shown, picture.pts, picture.time_base = frame, number, 1 / rate
        yield picture


def sound_frame(first: int, samples: np.ndarray) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32), "fltp", "stereo")
    frame.sample_rate, frame.time_base, frame.pts = SAMPLE_RATE, Fraction(1, SAMPLE_RATE), first
    return frame
