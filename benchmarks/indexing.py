"""prvr-search index beside the faster of open_clip and ONNX Runtime, as whole programs. This needs real weights."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image, ImageDraw

from prvr.cache import open_cache
from prvr.common.backbones import open_clip_name, resolve_backbone
from prvr.model import pick_runtime
from prvr.search import open_library
from prvr.search.indexing import SEARCH_BACKBONE

from .inputs import Inputs
from .measure import Row, command, ffmpeg, timed
from .plain_index import BATCH, RUNTIMES

MINUTES, EVENT_AT, EVENT_SECONDS = 20, 600, 3
PAGE_SECONDS = 20


def run(inputs: Inputs) -> Iterator[Row]:
    clips = sorted(varied.iterdir())[:60] if (varied := inputs.varied_videos()) else [inputs.video(480, 600, 30)]
    footage = {
        "varied footage": [*inputs.real_videos()[:10], *clips],
        "a fixed camera": [fixed_camera(inputs, clips[0])],
        "a screen recording": [screen_recording(inputs, clips[0])],
    }
    for backbone in (SEARCH_BACKBONE, "ViT-B-32"):
        peer, rates = _faster_peer(inputs, backbone)
        for name, videos in footage.items():
            folder, library = inputs.folder_of(*videos), inputs.scratch("library") / "library.h5"
            index = partial(
                command, "prvr-search", "index", folder, "--backbone", backbone, "--device", "cpu", "--cache"
            )
            ours, cache = index(library)[0], open_cache(library)
            theirs = timed(
                partial(subprocess.run, [sys.executable, "-m", "benchmarks.plain_index", *peer, folder], check=True)
            )
            frames = cache.clips.embeddings[:].reshape(cache.clips.times.size, -1)
            note = f"{len(np.unique(frames, axis=0)):,} of {len(frames):,} frames encoded; "
            note += rates if len(videos) > 1 else _event(inputs, library, clips[0])
            stage = f"Indexing {cache.videos['duration'].sum() / 60:.0f} min of {name}, {backbone}"
            yield Row(f"{stage}, {cache.about.precision}", ours, f"{peer[0]}, {peer[2]}", theirs, note)
            if len(videos) > 1:
                exact = index(library.with_name("exact.h5"), "--exact")[0]
                yield Row(f"The same with --exact, {pick_runtime('cpu').precision}", exact, "The same", theirs)


def fixed_camera(inputs: Inputs, event: Path) -> Path:
    """A room that is held still, with grain."""
    room = ["-i", inputs.real_videos()[0] if inputs.data else event]
    still = "trim=end_frame=1,scale=1280:720,setsar=1,loop=-1:1,setpts=N/15/TB,fps=15"
    return inputs.made("camera.mp4", partial(_record, room, still, "noise=alls=6:allf=t", event))


def screen_recording(inputs: Inputs, event: Path) -> Path:
    """Pages of text that turn every 20 s, under a pointer that keeps moving."""

    def make(path: Path) -> None:
        pages, lines = inputs.scratch("pages"), iter(inputs.queries(1000))
        for number in range(60 // PAGE_SECONDS):
            text = "\n".join(islice(lines, 28))
            ImageDraw.Draw(page := Image.new("RGB", (1280, 720), "#555")).rectangle((0, 60, 1280, 720), "white")
            ImageDraw.Draw(page).text((60, 80), text, "black", font_size=19)
            page.save(pages / f"{number}.png")
        pointer = "drawtext=text=A:x=640+500*sin(t):y=380+250*sin(0.7*t):fontsize=24"
        _record(["-framerate", f"1/{PAGE_SECONDS}", "-i", pages / "%d.png"], "fps=15", pointer, event, path)

    return inputs.made("screen.mp4", make)


def _record(source: list[object], scene: str, last_filter: str, event: Path, path: Path) -> None:
    """720p at 15 fps, with a running clock. For three seconds, a clip plays in a quarter of the picture."""
    shown = "[scene];[1]scale=640:360,setpts=PTS-STARTPTS[clip];"
    shown += f"[scene][clip]overlay=500:300:enable='lt(t,{EVENT_SECONDS})'"
    clock = "drawtext=text='%{pts\\:hms}':x=20:y=20:fontsize=24:fontcolor=white"
    for name, graph in {"quiet": scene, "event": scene + shown}.items():
        encoder = ["-an", "-t", 60, "-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-g", 60]
        graph = f"[0]{graph},{last_filter},{clock}"
        ffmpeg(*source, "-i", event, "-filter_complex", graph, *encoder, path.with_name(f"{name}.mp4"))
    names = ("event" if 60 * minute == EVENT_AT else "quiet" for minute in range(MINUTES))
    path.with_suffix(".txt").write_text("".join(f"file {name}.mp4\n" for name in names))
    ffmpeg("-f", "concat", "-i", path.with_suffix(".txt"), "-c", "copy", path)


def _event(inputs: Inputs, library: Path, clip: Path) -> str:
    (hit,) = open_library(library).search(text := inputs.caption_of(clip), 1)
    return f'"{text}" finds {hit.start:g} to {hit.end:g} s, and is from {EVENT_AT} to {EVENT_AT + EVENT_SECONDS}'


def _faster_peer(inputs: Inputs, backbone: str) -> tuple[tuple[str, str, str], str]:
    """By their bare encoders, each at its best floating-point precision here. The export is not counted."""
    name, pixels = open_clip_name(resolve_backbone(backbone)), np.zeros((BATCH, 3, 224, 224), np.float32)

    def export(path: Path) -> None:
        tower, example = open_clip.create_model(*name).visual.eval(), (torch.from_numpy(pixels),)
        options = {
            "input_names": ["pixels"],
            "dynamic_shapes": [{0: "batch"}],
            "external_data": False,
            "verbose": False,
        }
        torch.onnx.export(tower, example, path, **options)

    peers = [
        ("open_clip", json.dumps(name), pick_runtime("cpu").precision),
        ("ONNX Runtime", str(inputs.made(f"{backbone}.onnx", export)), "fp32"),
    ]
    times = {peer: timed(partial(RUNTIMES[peer[0]](*peer[1:]), pixels), 3, warm_ups=1) / BATCH for peer in peers}
    return min(peers, key=times.__getitem__), ", ".join(
        f"{peer[0]} {1000 * each:.0f} ms a frame" for peer, each in times.items()
    )
