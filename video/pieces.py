"""Convert any video for a browser, in short pieces that it plays one after the other without a seam."""

import heapq
import io
import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from .colour import is_hdr
from .excerpt import SAMPLE_RATE, STILLS_RATE, pictures_for, sound_frame
from .picture import Screen, readable
from .playback import on_screen
from .sound import whole_sound
from .streams import open_video

SECONDS = Fraction(32, 5)  # a whole number of AAC's packets
LEAD = 2048  # samples encoded to each side and then dropped, as each packet overlaps its neighbours
HEIGHT, MAX_RATE = 540, 30
X264 = {"crf": "23", "preset": "superfast", "bf": "0", "maxrate": "4M", "bufsize": "8M"}
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov+default_base_moof"}
# What a browser either plays as prvr sees it, or refuses with an error. Other sound it would drop in silence.
PICTURE_CODECS, SOUND_CODECS = {"h264", "hevc", "vp8", "vp9", "av1"}, {"aac", "mp3", "opus", "vorbis", "flac"}
SAME_START = 0.05  # seconds


def how_to_play(path: Path) -> dict[str, bool]:
    """Whether it has `sound`, and whether a browser may be given the file `as_it_is`."""
    with readable():
        container, film = open_video(path)
        with container:
            sounds = [
                each.codec_context and each.codec_context.codec.canonical_name for each in container.streams.audio
            ]
            usual = (
                (container.format.name.startswith("mov") or path.suffix.lower() == ".webm")
                and len(container.streams.video) == 1
                and film.codec_context.codec.canonical_name in PICTURE_CODECS
                and set(sounds) <= SOUND_CODECS
                and bool(container.duration)
                and abs(container.start_time or 0) / av.time_base < SAME_START
            )
        return {"sound": bool(sounds), "as_it_is": usual and not is_hdr(next(on_screen(path, iter([0.0]))))}


def convert_piece(source: Path, number: int, duration: float) -> bytes:
    """A fragmented MP4, whose own clock starts at zero."""
    start, buffer = float(number * SECONDS), io.BytesIO()
    seconds = min(float(SECONDS), duration - start)
    with readable(), av.open(buffer, "w", format="mp4", options=FRAGMENTED) as piece:
        container, film = open_video(source)
        with container:
            screen, audible = Screen(film.sample_aspect_ratio, HEIGHT), bool(container.streams.audio)
            rate = round(SECONDS * np.clip(float(film.guessed_rate or 25), STILLS_RATE, MAX_RATE)) / SECONDS
        video = piece.add_stream("libx264", rate, dict(X264))
        audio = piece.add_stream("aac", SAMPLE_RATE, layout="stereo") if audible else None
        count = max(1, math.ceil(seconds * rate - 1e-6))
        moments = (start + (n + 0.5) / rate for n in range(count))
        packets: list[Any] = [
            p for frame in pictures_for(on_screen(source, moments), screen, video, rate) for p in video.encode(frame)
        ]
        sound = _sound_packets(source, start, seconds, audio) if audio else []
        piece.mux(list(heapq.merge(packets + video.encode(), sound, key=lambda each: each.pts * each.time_base)))
    return buffer.getvalue()


def _sound_packets(source: Path, start: float, seconds: float, stream: av.AudioStream) -> list[Any]:
    """Silent where the file is, as a browser waits for sound that is missing."""
    wanted, lead = round(seconds * SAMPLE_RATE), LEAD / SAMPLE_RATE
    samples = whole_sound(source, start - lead, start + seconds + lead, SAMPLE_RATE, 2)
    packets: list[Any] = stream.encode(sound_frame(-LEAD, samples)) + stream.encode()
    return [packet for packet in packets if 0 <= packet.pts < max(1, wanted)]
