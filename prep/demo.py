"""Generate a small benchmark: videos of three scenes, each of coloured shapes that a caption counts."""

import csv
import io
from itertools import product
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from ..common.files import atomic, write_atomic

VIDEOS = {"train": 96, "val": 32}
SCENES, FRAME_RATE, SIDE, RADIUS = 3, 6, 224, 25
COUNTS = ("one", "two", "three", "four")
COLOURS = ("red", "green", "blue", "yellow", "purple", "orange", "white", "black")
SHAPES = {"circle": 48, "square": 4, "triangle": 3}  # corners
KINDS = list(product(range(len(COUNTS)), COLOURS, SHAPES))


def generate_demo(videos: Path, annotations: Path) -> None:
    """Write what is not there yet. The same seed makes the same files."""
    videos.mkdir(parents=True, exist_ok=True)
    annotations.mkdir(parents=True, exist_ok=True)
    for seed, (split, total) in enumerate(VIDEOS.items()):
        # Dealing from shuffled decks keeps a caption from fitting two val videos.
        deal = np.random.default_rng(seed)
        kinds = np.concatenate([deal.permutation(len(KINDS)) for _ in range(0, total * SCENES, len(KINDS))])
        table = io.StringIO()
        rows = csv.writer(table, lineterminator="\n")
        rows.writerow(["video", "text", "start", "end"])
        for number, scenes in enumerate(kinds[: total * SCENES].reshape(total, SCENES)):
            name, random = f"{split}{number:03}", np.random.default_rng([seed, number])
            lengths = random.integers(3, 5, SCENES)
            for kind, end, length in zip(scenes, lengths.cumsum(), lengths):
                count, colour, shape = KINDS[kind]
                rows.writerow([name, f"{COUNTS[count]} {colour} {shape}{'s' * (count > 0)}", end - length, end])
            if not (path := videos / f"{name}.mp4").exists():
                scenes = (draw_scene(*KINDS[kind], length, random) for kind, length in zip(scenes, lengths))
                write_video(path, [frame for scene in scenes for frame in scene])
        if not (path := annotations / f"{split}.csv").exists():
            write_atomic(path, table.getvalue())


def draw_scene(count: int, colour: str, shape: str, seconds: int, random: np.random.Generator) -> list[Image.Image]:
    """Shapes that drift, each within its own cell of a 3 x 3 grid."""
    cells = random.choice(9, count + 1, replace=False)
    centres = (np.stack(np.divmod(cells, 3), axis=1) + 0.5) * SIDE / 3
    start, end = centres + random.uniform(-10, 10, (2, *centres.shape))
    grey = int(random.integers(110, 170))
    frames = []
    for places in np.linspace(start, end, seconds * FRAME_RATE):
        frames.append(Image.new("RGB", (SIDE, SIDE), (grey, grey, grey)))
        for x, y in places.tolist():
            ImageDraw.Draw(frames[-1]).regular_polygon((x, y, RADIUS), SHAPES[shape], fill=colour)
    return frames


def write_video(path: Path, frames: list[Image.Image]) -> None:
    with atomic(path) as scratch, av.open(str(scratch), "w", format="mp4") as container:
        stream = container.add_stream("h264", FRAME_RATE, {"preset": "veryfast", "threads": "1"})
        stream.width, stream.height = frames[0].size
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
