"""Generated videos, datasets and caches, and a way to run the commands."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pandas as pd
import pytest
import simplejpeg
from hypothesis import strategies as st

from prvr.cache.contents import Cache, Clips, Queries
from prvr.manifests.events import Event, parse_roles
from prvr.model import Adapter, ModelSpec, Scoring
from prvr.prep import Dataset, prepare, stream

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("PRVR_TEST_DATA", ROOT.parent / "shared" / "data"))
BIN = Path(sys.executable).parent


def lacking(reason):
    """Users may lack what a test needs. CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        lacking("ffmpeg is not installed")
    return subprocess.run(["ffmpeg", "-y", "-hide_banner", *map(str, arguments)], capture_output=True, check=True)


def moving_picture(index, seed=0, size=(96, 64)):
    """Smooth colours that differ from frame to frame and from seed to seed."""
    y, x = np.mgrid[: size[1], : size[0]]
    phase = np.random.default_rng(seed).uniform(0, 6, 3)
    waves = [x / 9 + index / 3, y / 7 - index / 5, (x + y) / 20 + index / 11]
    return np.stack([128 + 100 * np.sin(wave + shift) for wave, shift in zip(waves, phase)], -1).astype(np.uint8)


def write_video(path, frames=24, rate=6, seed=0, codec="libx264", options=None, muxer=None, pictures=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pictures = [moving_picture(index, seed) for index in range(frames)] if pictures is None else pictures
    with av.open(str(path), "w", options=muxer) as container:
        stream = container.add_stream(codec, Fraction(rate), options)
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.thread_count = 1
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return path


def write_frames(folder, count, seed=0):
    folder.mkdir(parents=True)
    for index in range(count):
        (folder / f"{index + 1:05}.jpg").write_bytes(simplejpeg.encode_jpeg(moving_picture(index, seed), 95))
    return folder


def write_csv(path, rows, header=("video", "text", "start", "end", "split")):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_srt(path, lines):
    def clock(seconds):
        return f"{int(seconds // 3600):02}:{int(seconds // 60 % 60):02}:{seconds % 60:06.3f}".replace(".", ",")

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cues = (f"{n}\n{clock(start)} --> {clock(end)}\n{text}\n" for n, (start, end, text) in enumerate(lines, 1))
    Path(path).write_text("\n".join(cues), encoding="utf-8")
    return Path(path)


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def write_raw(folder, train=10, val=5):
    """Videos of 4 s with one to three queries each. Returns `prepare`'s options for them."""
    rows = []
    for number in range(train + val):
        write_video(folder / "videos" / f"v{number}.mp4", seed=number)
        split = "train" if number < train else "val"
        rows += [(f"v{number}", f"wave {number} part {n}", n, n + 2, split) for n in range(1 + number % 3)]
    return {"videos": folder / "videos", "annotations": write_csv(folder / "queries.csv", rows), "frames": 4}


VERBS = {"push": "pusher", "pull": "puller", "lift": "lifter", "drop": "dropper", "roll": "roller", "hit": "hitter"}


def write_events(folder):
    """Seven training and three val videos, with an event every half second."""
    rows = []
    for number, events in enumerate([5, 7, 1, 3, 5, 2, 5, 5, 7, 2]):
        video = write_video(folder / "videos" / f"e{number}.mp4", seed=number)
        # `write_raw` draws the same pictures, and the encoder now and then gives them the same bytes.
        video.write_bytes(video.read_bytes() + b"\0\0\0\x0afreeev")
        for event in range(events):
            verb = list(VERBS)[(number + event // 2) % 6]
            row = {"video": f"e{number}", "start": event / 2, "end": event / 2 + 0.5, "verb": verb}
            rows.append(
                row
                | {
                    "roles": {VERBS[verb]: f"wave {number % 3}", "scene": "sea"},
                    "split": "val" if number > 6 else "train",
                }
            )
    return {"videos": folder / "videos", "annotations": write_jsonl(folder / "events.jsonl", rows[::-1])}


def vidsitu_events():
    """The 6,120 real events, from a third party's flat rendering of them, by (clip, Ev1 to Ev5)."""
    with (SHARED / "annotations/vidsitu/vidsituSFT_eval.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    events = {}
    for row in rows:
        verb, *parts = re.split(r", (?=Arg[\dM] \(|Scene of the Event:)", row["ground_truths"])
        phrases = dict(re.fullmatch(r"(Scene of the Event|Arg.*?\)):(.*)", part).groups() for part in parts)
        events[tuple(row["index"].rsplit("-", 1))] = Event(verb.removeprefix("verb:"), parse_roles(phrases))
    return events


def random_cache(seed, videos=7, frames=5, width=8, queries=20, most_clips=1, scoring=None):
    """Frames are a second apart. Some queries have no moment, and some a moment without a frame."""
    random = np.random.default_rng(seed)
    counts = random.integers(1, most_clips + 1, videos)
    starts = frames * np.concatenate([np.arange(count) for count in counts]).astype(float)
    embeddings = unit(random.normal(size=(len(starts), frames, width))).astype(np.float16)
    video = random.integers(videos, size=queries)
    begin = random.uniform(0, frames * counts[video, None] - 0.5, (queries, 2))
    windows = np.stack(
        [begin, np.minimum(begin + random.uniform(0.2, 3, begin.shape), frames * counts[video, None])], -1
    )
    windows[random.random(queries) < 0.6, 1] = np.nan
    windows[1:][random.random(queries - 1) < 0.1] = np.nan
    ids = [f"q{number}" for number in range(queries)]
    times = starts[:, None] + np.arange(frames) + 0.5
    return Cache(
        Adapter(ModelSpec(scoring=scoring or Scoring())),
        pd.DataFrame({"id": [f"v{number}" for number in range(videos)], "duration": frames * counts.astype(float)}),
        Clips(
            np.repeat(np.arange(videos), counts),
            starts[:, None] + [0, frames],
            times,
            np.ones_like(times),
            embeddings,
        ),
        Queries(
            pd.DataFrame({"id": ids, "text": ids, "video": video}), windows, unit(random.normal(size=(queries, width)))
        ),
        unit(random.normal(size=(35, width))),
    )


def unit(vectors):
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def slow_score(query, frames, scoring, bank=None):
    """One query against one clip, as the papers write it."""
    query, frames = unit(query), unit(frames)

    def hubness(vector):
        return 0 if bank is None else 0.75 * np.sort(unit(bank) @ vector)[-round(len(bank) * 128 / 1500) :].mean()

    if scoring.pooling != "affinity":
        sizes = [len(frames)] if scoring.pooling == "mean" else [1, 2, 4, 8, 16]
        means = [unit(frames[at : at + size].mean(0)) for size in sizes for at in range(len(frames) - size + 1)]
        return max(mean @ query - hubness(mean) for mean in means)
    hubs = np.array(list(map(hubness, frames)))
    order = np.argsort(hubs - frames @ query, kind="stable")
    kept = order[: scoring.top_k]
    if scoring.threshold is not None:
        kept = [order[0], *(index for index in order[1:] if frames[index] @ query > scoring.threshold)]
    weights = np.exp((frames[kept] @ query - hubs[kept]) / scoring.temperature)
    return unit(weights @ frames[kept]) @ query - weights @ hubs[kept] / weights.sum()


def slow_scores(cache, scoring=None, bank=None):
    scoring = scoring or cache.adapter.spec.scoring
    embeddings = cache.clips.embeddings[:]
    videos = [embeddings[cache.clips.video == video] for video in range(len(cache.videos))]
    return np.array(
        [
            [max(slow_score(query, clip, scoring, bank) for clip in clips) for clips in videos]
            for query in cache.queries.embeddings
        ]
    )


caches = st.builds(
    random_cache,
    st.integers(0, 999),
    videos=st.integers(1, 14),
    frames=st.integers(1, 6),
    most_clips=st.integers(1, 3),
    scoring=st.sampled_from(
        [Scoring(), Scoring(top_k=1), Scoring(threshold=0.1), Scoring(pooling="mean"), Scoring(pooling="windows")]
    ),
)


def ranked_frames(cache, row):
    """Every frame, best first, as (is in the query's video, is in its moment too)."""
    similarity = (unit(cache.clips.embeddings) @ cache.queries.embeddings[row]).ravel()
    video = np.repeat(cache.clips.video, cache.clips.times.shape[1])
    frames = []
    for index in np.argsort(-similarity):
        own, time = video[index] == cache.queries.video[row], cache.clips.times.flat[index]
        frames.append((own, own and any(start <= time < end for start, end in cache.queries.windows[row])))
    return frames


def slow_ranks(cache, scores):
    return [1 + list(np.argsort(-row)).index(video) for row, video in zip(scores, cache.queries.video)]


def as_source(options):
    """Options as they are written in a script, with strings for paths."""
    return repr({name: str(value) if isinstance(value, Path) else value for name, value in options.items()})


def command(line, *more):
    """Run a command in this process, as its script would. Returns 0, or the message it exits with."""
    name, *arguments = line.split()
    with (
        mock.patch.object(sys, "argv", [name, *arguments, *map(str, more)]),
        pytest.raises(SystemExit) as stop,
    ):
        import_module(f"prvr.{name.removeprefix('prvr-')}.cli").main()
    return stop.value.code or 0


@contextmanager
def start_beaten():
    """Whether a tiny random model gains from training depends on the CPU's rounding. Within this, an epoch is best."""
    from prvr.train.loop import Trainer

    finish = Trainer._finish_epoch

    def finishing(self, epoch):
        start, criterion = self.state.history[0], self.recipe.criterion
        with mock.patch.dict(start, {criterion: -1}), mock.patch.object(self, "_save"):
            finish(self, epoch)
        self._save(publish=True)

    with mock.patch.object(Trainer, "_finish_epoch", finishing):
        yield


def contents(folder):
    """Every visible file's bytes."""
    return {
        path.name: path.read_bytes()
        for path in sorted(Path(folder).iterdir())
        if path.is_file() and path.name[0] != "."
    }


def plain_video(path, colour="red", seconds=2, *options, source=None):
    """One colour, or any of ffmpeg's test sources, as H.264 unless the options say otherwise."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    source = source or f"color={colour}:s=64x64:r=10:d={seconds}"
    usual = ["-c:v", "libx264", "-preset", "veryfast", "-threads", 1, "-pix_fmt", "yuv420p", "-g", 10]
    ffmpeg("-f", "lavfi", "-i", source, *usual, *options, path)
    return Path(path)


def pack_folder(folder="videos", **options):
    """Every file of a folder as a val split: for each name, its frames [T,224,224,3] and their times."""
    names = sorted(path.name for path in Path(folder).iterdir())
    annotations = write_csv(Path("val.csv"), [(name, "a clip") for name in names], ["video", "text"])
    split = Dataset(prepare("custom", videos=folder, annotations=annotations, **options)).split("val")
    (batch,) = stream(split, [np.arange(len(split.clips))])
    return {name: (batch.frames[row], batch.times[row]) for row, name in enumerate(split.clips.video_id)}


def colour_of(picture):
    return ["red", "green", "blue"][np.reshape(picture, (-1, 3)).mean(0).argmax()]


def result_of(line, capsys, *more):
    """What a command prints with --json."""
    capsys.readouterr()
    assert command(f"{line} --json", *more) == 0
    return json.loads(capsys.readouterr().out)
