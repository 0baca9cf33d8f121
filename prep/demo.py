"""Generate small benchmarks of coloured shapes, with exact labels."""

import csv
import io
import json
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
SAME_BYTES = {"threads": "1", "x264-params": "cpu-independent=1"}  # x264's AVX-512 code differs from run to run

EVENT_VIDEOS = {"train": 40, "val": 16}
VERBS = {
    "shoot": ("shooter", "target"),
    "pull": ("puller", "thing pulled"),
    "spray": ("sprayer", "thing sprayed"),
    "surround": ("surrounder", "thing surrounded"),
    "cage": ("captor", "captive"),
}
GROUNDS = {"snow": "#f4f6f8", "sand": "#d9bf8c", "concrete": "#979797"}


def generate_demo(kind: str, videos: Path, annotations: Path) -> None:
    """Write what is not there yet."""
    videos.mkdir(parents=True, exist_ok=True)
    annotations.mkdir(parents=True, exist_ok=True)
    (generate_events if kind == "events" else generate_counts)(videos, annotations)


def generate_counts(videos: Path, annotations: Path) -> None:
    """Videos of three scenes, each of coloured shapes that a caption counts."""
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
                scenes = (draw_scene(*KINDS[kind], length, random) for kind, length in zip(scenes, lengths.tolist()))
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


def generate_events(videos: Path, annotations: Path) -> None:
    """Videos of five events, in each of which a large shape does something to a small one."""
    for seed, (split, total) in enumerate(EVENT_VIDEOS.items()):
        lines = []
        for number in range(total):
            name, random, frames = f"{split}{number:03}", np.random.default_rng([seed, number]), []
            for second in range(5):
                verb, scene = random.choice(list(VERBS)), random.choice(list(GROUNDS))
                colours = random.choice(COLOURS[:4], 2, replace=False)
                things = [(str(colour), str(random.choice(list(SHAPES)))) for colour in colours]
                roles = dict(zip(VERBS[verb], map(" ".join, things))) | {"scene": scene}
                lines.append(
                    json.dumps({"video": name, "start": second, "end": second + 1, "verb": verb, "roles": roles})
                )
                frames += draw_event(verb, things, GROUNDS[scene], random)
            if not (path := videos / f"{name}.mp4").exists():
                write_video(path, frames)
        if not (path := annotations / f"{split}.jsonl").exists():
            write_atomic(path, "\n".join(lines) + "\n")


def draw_event(verb: str, things: list[tuple[str, str]], ground: str, random: np.random.Generator) -> list[Image.Image]:
    side = random.choice([-1, 1])
    start = SIDE / 2 + np.array([[-55 * side, 0], [62 * side, 0]]) + random.uniform(-1, 1, (2, 2)) * [6, 50]
    frames = []
    for places in np.linspace(start, start + random.uniform(-8, 8, (2, 2)), FRAME_RATE):
        frames.append(Image.new("RGB", (SIDE, SIDE), ground))
        draw, ((x, y), (u, v)) = ImageDraw.Draw(frames[-1]), places.tolist()
        path = np.linspace((x, y), (u, v), 9)
        if verb == "shoot":
            draw.line((x, y, u, v), "black", 7)
        elif verb == "pull":
            draw.line([(a, b + 14 * (-1) ** n) for n, (a, b) in enumerate(path.tolist())], "black", 3)
        elif verb == "spray":
            for a, b in (path.repeat(4, 0) + random.normal(0, 13, (36, 2))).tolist():
                draw.circle((a, b), 3, "black")
        for (colour, shape), circle in zip(things, [(x, y, 42), (u, v, 22)]):
            draw.regular_polygon(circle, SHAPES[shape], fill=colour)
        if verb == "surround":
            draw.circle((u, v), 38, outline="black", width=5)
        elif verb == "cage":
            for shift in range(-30, 31, 12):
                draw.line((u + shift, v - 34, u + shift, v + 34), "black", 3)
    return frames


def write_video(path: Path, frames: list[Image.Image], rate: int = FRAME_RATE, crf: int = 23) -> None:
    with atomic(path) as scratch, av.open(str(scratch), "w", format="mp4") as container:
        stream = container.add_stream("h264", rate, {"preset": "veryfast", "crf": str(crf), **SAME_BYTES})
        stream.codec_context.width, stream.codec_context.height = frames[0].size
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
