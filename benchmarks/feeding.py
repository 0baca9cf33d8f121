"""A training video's 32 frames on one core: from our shards, and from the papers' 3 fps copy."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from prvr.dataset.loader import jittered, shuffled_batches
from prvr.prep import Dataset, stream

from .inputs import Inputs
from .measure import Row, one_core, timed
from .packing import centres, reencode


def run(inputs: Inputs) -> Iterator[Row]:
    video = inputs.video(480, 150, 250)
    copy = inputs.made("3fps.mp4", lambda path: reencode(video, path))
    split = Dataset(inputs.shards(train=192, val=16)).split("train")

    batches = [batch for epoch in range(10) for batch in shuffled_batches(len(split.clips), 48, 0, epoch)]

    def feed() -> None:
        for _ in stream(split, batches, jittered(32, 0), workers=1):
            pass

    with one_core():
        ours = timed(feed) / sum(map(len, batches))
        yield Row("Feeding a 150 s video", ours, "decoding its 3 fps copy", timed(lambda: decode(copy), 5))


def decode(path: Path) -> np.ndarray:
    """Only the 32 wanted frames are converted to RGB, and none is cropped or normalised."""
    with av.open(str(path)) as container:
        wanted = set(centres(container.streams.video[0].frames, 32))
        frames = enumerate(container.decode(video=0))
        return np.stack([frame.to_ndarray(format="rgb24") for index, frame in frames if index in wanted])
