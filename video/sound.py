"""A span of a file's sound, on the clock that sampling uses."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from .playback import play

MAX_DRIFT = 0.05  # seconds that the sound may be early or late
LAYOUTS = {1: "mono", 2: "stereo"}


def sound_between(source: Path, start: float, end: float, rate: int, channels: int) -> Iterator[tuple[int, np.ndarray]]:
    """Runs of samples [channels,N] that follow each other, each with the number of its first."""
    resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}  # a broadcast changes its layout midway
    written, total = 0, round((end - start) * rate)
    for time, frame in play(source, start, sound=True):
        if time >= end:
            return
        if (kind := (frame.format.name, frame.layout.name, frame.sample_rate)) not in resamplers:
            resamplers[kind] = av.AudioResampler("fltp", LAYOUTS[channels], rate)
        frame.pts = None
        parts = [part.to_ndarray() for part in resamplers[kind].resample(frame)]
        samples = np.concatenate([np.empty((channels, 0), np.float32), *parts], 1)
        late = round((time - start) * rate) - written
        if abs(late) > MAX_DRIFT * rate or not written:
            samples = np.pad(samples, ((0, 0), (late, 0))) if late > 0 else samples[:, -late:]
        if (samples := samples[:, : total - written]).size:
            yield written, samples
            written += samples.shape[1]


def whole_sound(source: Path, start: float, end: float, rate: int, channels: int) -> np.ndarray:
    """[channels,N], silent where the file is."""
    whole = np.zeros((channels, round((end - start) * rate)), np.float32)
    for first, samples in sound_between(source, start, end, rate, channels):
        whole[:, first : first + samples.shape[1]] = samples
    return whole
