"""prvr-search index beside the faster of open_clip and ONNX Runtime, as whole programs. This needs real weights."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import open_clip
import torch

from prvr.cache import open_cache
from prvr.common.backbones import open_clip_name, resolve_backbone
from prvr.model import pick_runtime
from prvr.search import open_library
from prvr.search.indexing import SEARCH_BACKBONE

from .inputs import Inputs
from .measure import Row, command, ffmpeg, timed
from .plain_index import BATCH, RUNTIMES

CAMERA_MINUTES, EVENT_AT, EVENT_SECONDS = 20, 600, 3


def run(inputs: Inputs) -> Iterator[Row]:
    clips = sorted(varied.iterdir())[:60] if (varied := inputs.varied_videos()) else [inputs.video(480, 600, 30)]
    footage = {
        "varied footage": [*inputs.real_videos()[:10], *clips],
        "a fixed camera": [fixed_camera(inputs, clips[0])],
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
    """720p at 15 fps, with grain and a running clock. For three seconds, a clip plays in a quarter of the picture."""

    def make(path: Path) -> None:
        room = inputs.real_videos()[0] if inputs.data else event
        still = "[0]trim=end_frame=1,scale=1280:720,setsar=1,loop=-1:1,setpts=N/15/TB,fps=15"
        shown = "[room];[1]scale=640:360,setpts=PTS-STARTPTS[clip];"
        shown += f"[room][clip]overlay=500:300:enable='lt(t,{EVENT_SECONDS})'"
        camera = ",noise=alls=6:allf=t,drawtext=text='%{pts\\:hms}':x=20:y=20:fontsize=24:fontcolor=white"
        for name, graph in {"quiet": still + camera, "event": still + shown + camera}.items():
            encoder = ["-an", "-t", 60, "-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-g", 60]
            ffmpeg("-i", room, "-i", event, "-filter_complex", graph, *encoder, path.with_name(f"{name}.mp4"))
        names = ("event" if 60 * minute == EVENT_AT else "quiet" for minute in range(CAMERA_MINUTES))
        path.with_suffix(".txt").write_text("".join(f"file {name}.mp4\n" for name in names))
        ffmpeg("-f", "concat", "-i", path.with_suffix(".txt"), "-c", "copy", path)

    return inputs.made("camera.mp4", make)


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
