"""python -m benchmarks.plain_index RUNTIME MODEL PRECISION FOLDER: encode a frame a second, as a script would.

It is a program of its own, so that its start counts as prvr's does. It keeps nothing.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import av
import numpy as np

BATCH = 16
WINDOW = 8  # prvr rounds a video's frames up to whole windows, so this does too
Encoder = Callable[[np.ndarray], object]


def open_clip_encoder(model: str, precision: str) -> Encoder:
    import open_clip
    import torch

    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
    tower = open_clip.create_model(*json.loads(model)).visual.to(dtype).eval()
    return torch.inference_mode()(lambda pixels: tower(torch.from_numpy(pixels).to(dtype)))


def onnx_encoder(model: str, precision: str) -> Encoder:
    """It has no bf16 for x86."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    return lambda pixels: session.run(None, {"pixels": pixels})


def pictures(folder: Path) -> Iterator[np.ndarray]:
    for path in sorted(folder.iterdir()):
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_type, seconds = "AUTO", (container.duration or 0) / 1e6
            due = (step := seconds / (WINDOW * math.ceil(seconds / WINDOW))) / 2
            for frame in container.decode(video=0):
                if frame.time >= due:
                    due += step
                    rgb = frame.to_ndarray(width=224, height=224, format="rgb24", interpolation="BICUBIC")
                    yield (rgb.transpose(2, 0, 1) - np.float32(128)) / 64


RUNTIMES = {"open_clip": open_clip_encoder, "ONNX Runtime": onnx_encoder}

if __name__ == "__main__":
    runtime, model, precision, folder = sys.argv[1:]
    encode, every = RUNTIMES[runtime](model, precision), pictures(Path(folder))
    while batch := list(islice(every, BATCH)):
        encode(np.stack(batch))
