"""What benchmarks run on. Everything is made once, under the work folder."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import av
import av.filter
import numpy as np
import pandas as pd

from .measure import ffmpeg

ENCODERS = {"h264": ["-c:v", "libx264"], "hevc": ["-c:v", "libx265", "-x265-params", "log-level=error"]}


@dataclass(frozen=True)
class Inputs:
    folder: Path
    data: Path | None  # real videos and annotations

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        path = self.folder / name
        if not path.exists():
            scratch = self.scratch(f"making-{name}")
            make(scratch / name)
            (scratch / name).rename(path)
            shutil.rmtree(scratch)
        return path

    def scratch(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir(parents=True)
        return self.folder / name

    def folder_of(self, *videos: Path) -> Path:
        folder = self.scratch("videos")
        for video in videos:
            (folder / video.name).symlink_to(video.resolve())
        return folder

    def real_videos(self) -> list[Path]:
        return sorted(self.data.glob("videos/charades/*.mp4")) if self.data else []

    def video(self, height: int, seconds: int, gop: int, codec: str = "h264") -> Path:
        """30 fps: a piece of footage with camera grain, repeated. H.264 up to 1080p has x264's defaults."""
        real, slow_to_make = self.real_videos(), codec == "hevc" or height > 1080
        source = ["-stream_loop", -1, "-i", real[0]] if real else ["-f", "lavfi", "-i", "testsrc2=s=640x360"]
        picture = f"fps=30,scale={height * 16 // 18 * 2}:{height},setsar=1,noise=alls=4:allf=t"
        length, preset = (10, "veryfast") if slow_to_make else (30, "medium")
        encoder = [*ENCODERS[codec], "-preset", preset, "-pix_fmt", "yuv420p", "-g", gop]
        name = f"{height}p-gop{gop}" + ("" if codec == "h264" else f"-{codec}")
        part = self.made(
            f"{name}.mp4", lambda path: ffmpeg(*source, "-an", "-t", length, "-vf", picture, *encoder, path)
        )
        looped = ["-stream_loop", seconds // length - 1, "-i", part, "-c", "copy"]
        return self.made(f"{name}-{seconds}s.mp4", lambda path: ffmpeg(*looped, path))

    def stand_in(self, number: int = 0) -> Path:
        """150 s at one frame a second, for shards. It needs no ffmpeg program, which GPU machines often lack."""

        def make(path: Path) -> None:
            graph = av.filter.Graph()
            filters = [("testsrc2", "s=854x480:r=1:d=150"), ("noise", f"alls=12:allf=t:all_seed={number}")]
            graph.link_nodes(*(graph.add(*each) for each in filters), graph.add("buffersink")).configure()
            with av.open(path, "w") as container:
                stream = container.add_stream("libx264", 1, {"preset": "veryfast"}, width=854, height=480)
                for _ in range(150):
                    container.mux(stream.encode(graph.vpull()))
                container.mux(stream.encode())

        return self.made(f"stand-in-{number}.mp4", make)

    def frame_folder(self) -> Path:
        """As TVR's: 76 s of 640 x 360 JPEGs at 3 fps."""
        video = self.video(480, 150, 250)

        def make(path: Path) -> None:
            path.mkdir()
            ffmpeg("-i", video, "-t", 76, "-vf", "fps=3,scale=640:360", "-q:v", 2, path / "%05d.jpg")

        return self.made("frames", make)

    def queries(self, count: int) -> list[str]:
        """TVR's, or words at random with about their lengths."""
        if self.data:
            lines = (self.data / "annotations/tvr/tvr_val_release.jsonl").read_text().splitlines()
            texts = [json.loads(line)["desc"] for line in lines]
            return [f"{texts[row % len(texts)]}{'.' * (row // len(texts))}" for row in range(count)]
        random = np.random.default_rng(0)
        words = ["a", "man", "woman", "opens", "the", "door", "sits", "on", "couch", "while", "talking", "to"]
        return [" ".join(random.choice(words, int(length))) for length in 4 + random.gamma(3, 4, count)]

    def captions(self, count: int) -> list[str]:
        """Of the real clips that `varied_videos` gives, if there are any."""
        if self.data:
            return pd.read_csv(self.data / "videos/msrvtt_480.csv")["sentence"].tolist()[:count]
        return self.queries(count)

    def caption_of(self, clip: Path) -> str:
        if self.data:
            return pd.read_csv(self.data / "videos/msrvtt_480.csv", index_col="video_id").loc[clip.stem, "sentence"]
        return "a small test pattern inside a large one"

    def varied_videos(self) -> Path | None:
        return self.data / "videos/msrvtt" if self.data else None

    def backbone(self, model: str = "ViT-B-32-quickgelu") -> str:
        """With random weights, which take the same time as trained ones."""
        import open_clip
        from safetensors.torch import save_file

        def make(path: Path) -> None:
            config = open_clip.get_model_config(model) or {}
            path.mkdir()
            (path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
            save_file(open_clip.CLIP(**config).state_dict(), path / "open_clip_model.safetensors")

        return f"local-dir:{self.made(model, make)}"

    def shards(self, train: int, val: int) -> Path:
        """32 frames and five queries a video. One video is decoded, and its samples stand for all."""
        from unittest import mock

        from prvr.common import workers
        from prvr.prep import pack, prepare

        video, texts = self.stand_in(), iter(self.queries(5 * (train + val)))

        def repeat_one(work: Callable, jobs: list[pack.Job], count: int) -> object:
            sample = cache(partial(pack.sample_clips, video))
            if work is not pack.pack_video:  # a look at a stand-in finds no duration
                return ()
            return (
                (job, pack.encode_samples(job.video[1], f"{job.content:0<32}-{job.plan.fingerprint}", sample(job.plan)))
                for job in jobs
            )

        def make(path: Path) -> None:
            raw, rows = path.with_name("raw"), []
            raw.mkdir()
            for number in range(train + val):
                (raw / f"{number}.mp4").write_text(f"stands in for video {number}")
                split = "train" if number < train else "val"
                row = {"video": number, "duration": 150, "ts": [9, 19], "split": split}
                rows += [row | {"text": next(texts)} for _ in range(5)]
            (raw / "queries.json").write_text(json.dumps(rows))
            with mock.patch.object(workers, "run_jobs", repeat_one):
                prepare("custom", path.parent, name=path.name, videos=raw, annotations=raw / "queries.json")

        return self.made(f"shards-{train}-{val}", make)
