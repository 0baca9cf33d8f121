"""prvr-prep on one core, beside other ways to the same frames. No Python program's start is counted."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np
import simplejpeg
from PIL import Image

from prvr.video.picture import QUALITY, SIZE

from .inputs import Inputs
from .measure import Row, command, ffmpeg, one_core, timed

SHORT_SIDE = f"scale='if(gt(iw,ih),-2,{SIZE})':'if(gt(iw,ih),{SIZE},-2)'"


def run(inputs: Inputs) -> Iterator[Row]:
    # The number is how many copies prvr-prep gets, so that it runs for some seconds.
    cases = {
        "10 real videos, 270p, 30 s": (inputs.real_videos()[:10], 6),
        "480p, 150 s, GOP 250": ([inputs.video(480, 150, 250)], 10),
        "480p, 150 s, GOP 30": ([inputs.video(480, 150, 30)], 16),
        "1080p, 5 min, GOP 250": ([inputs.video(1080, 300, 250)], 1),
        "1080p, 5 min, GOP 30": ([inputs.video(1080, 300, 30)], 4),
        "4K, 1 min, GOP 60": ([inputs.video(2160, 60, 60)], 1),
        "HEVC, 270p, 30 s, GOP 250": ([inputs.video(270, 30, 250, "hevc")], 30),
        "HEVC, 1080p, 2 min, GOP 60": ([inputs.video(1080, 120, 60, "hevc")], 1),
        "HEVC, 4K, 1 min, GOP 60": ([inputs.video(2160, 60, 60, "hevc")], 1),
        "folder of 228 frames": ([inputs.frame_folder()], 120),
    }
    for name, (videos, copies) in cases.items():
        if not videos:
            continue
        folder = inputs.scratch("packing")
        peers = (with_pillow, with_ffmpeg) if videos[0].is_dir() else (with_torchcodec, with_decord, with_ffmpeg)
        with one_core():
            reencoding = _each(videos, partial(reencode, target=folder / "3fps.mp4"))
            for count in (32, 96):
                ours = _prep(videos, copies, count, folder)
                theirs = {
                    peer.__name__[5:]: partial(_each, videos, partial(peer, count=count, out=folder)) for peer in peers
                }
                times = {peer: measure() for peer, measure in theirs.items()}
                fastest = min(times, key=lambda peer: times[peer])
                own, best = _in_turns(ours, theirs[fastest], times[fastest])
                yield Row(f"Packing {count} frames: {name}", own, "re-encode to 3 fps", reencoding)
                yield Row("", own, fastest, best, ", ".join(f"{k} {v / own:.1f}x at first" for k, v in times.items()))


def _in_turns(ours: Callable[[], float], theirs: Callable[[], float], their_first: float) -> tuple[float, float]:
    """The best of two for each, as a shared machine's speed drifts."""
    own, other = ours(), theirs()
    return min(own, ours()), min(their_first, other)


def _each(videos: list[Path], work: Callable[[Path], object]) -> float:
    import decord  # noqa: F401  # pyright: ignore
    import torchcodec  # noqa: F401  # pyright: ignore

    return timed(lambda: [work(video) for video in videos]) / len(videos)


def _prep(videos: list[Path], copies: int, count: int, folder: Path) -> Callable[[], float]:
    raw = folder / f"raw{count}"
    raw.mkdir()
    for number, video in enumerate(videos * copies):
        if video.is_dir():
            (raw / str(number)).mkdir()
            for frame in video.iterdir():
                os.link(frame, raw / str(number) / frame.name)
        else:
            (raw / f"{number}.mp4").write_bytes(video.read_bytes())
    total = len(videos) * copies
    (raw / "val.csv").write_text("video,text\n" + "".join(f"{number},x\n" for number in range(total)))
    options = ["--videos", raw, "--annotations", raw, "--frames", count, "--frame-rate", 3, "--workers", 1]
    line = ["custom", "--out", folder / f"out{count}", *options]

    def measure() -> float:
        shutil.rmtree(folder / f"out{count}", ignore_errors=True)
        start = min(command("prvr-prep", *line, "--manifest-only")[0] for _ in range(2))
        return (command("prvr-prep", *line)[0] - start) / total

    return measure


def reencode(video: Path, target: Path) -> None:
    """What the papers do to every video before training."""
    ffmpeg(*_input(video), "-an", "-vf", f"fps=3,{SHORT_SIDE}", "-threads", 1, target)


def with_ffmpeg(video: Path, count: int, out: Path) -> None:
    if video.is_dir():
        seconds = len(list(video.iterdir())) / 3
    else:
        with av.open(str(video)) as container:
            seconds = (container.duration or 0) / av.time_base
    picture = f"fps={count / seconds},crop='min(iw,ih)':'min(iw,ih)',scale={SIZE}:{SIZE}"
    ffmpeg(*_input(video), "-an", "-vf", picture, "-q:v", 2, "-threads", 1, out / "%03d.jpg")


def with_torchcodec(video: Path, count: int, out: Path) -> None:
    from torchcodec.decoders import VideoDecoder  # pyright: ignore
    from torchcodec.transforms import Resize  # pyright: ignore

    decoder = VideoDecoder(video, dimension_order="NHWC", transforms=[Resize(_shrunk(video))])
    _save(decoder.get_frames_at(centres(len(decoder), count)).data.numpy(), out)


def with_decord(video: Path, count: int, out: Path) -> None:
    from decord import VideoReader  # pyright: ignore

    height, width = _shrunk(video)
    reader = VideoReader(str(video), width=width, height=height, num_threads=1)
    _save(reader.get_batch(centres(len(reader), count)).asnumpy(), out)


def with_pillow(video: Path, count: int, out: Path) -> None:
    paths, frames = sorted(video.iterdir()), []
    for index in centres(len(paths), count):
        image = Image.open(paths[index])
        left = (image.width - image.height) // 2
        frames.append(image.resize((SIZE, SIZE), box=(left, 0, left + image.height, image.height)))
    _save(np.array(frames), out)


def centres(total: int, count: int) -> list[int]:
    return [(2 * segment + 1) * total // (2 * count) for segment in range(count)]


def _input(video: Path) -> list[object]:
    source = ["-framerate", 3, "-i", video / "%05d.jpg"] if video.is_dir() else ["-i", video]
    return ["-threads", 1, "-filter_threads", 1, *source]


def _shrunk(video: Path) -> tuple[int, int]:
    with av.open(str(video)) as container:
        height, width = container.streams.video[0].codec_context.height, container.streams.video[0].codec_context.width
    return round(height * SIZE / min(height, width)), round(width * SIZE / min(height, width))


def _save(frames: np.ndarray, out: Path) -> None:
    top, left = (frames.shape[1] - SIZE) // 2, (frames.shape[2] - SIZE) // 2
    squares = np.ascontiguousarray(frames[:, top : top + SIZE, left : left + SIZE])
    jpegs = (simplejpeg.encode_jpeg(square, QUALITY, colorsubsampling="420", fastdct=False) for square in squares)
    (out / "frames.bin").write_bytes(b"".join(jpegs))
