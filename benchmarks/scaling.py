"""What Ray, torchrun and remote shards cost on one machine, where they can gain nothing."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from prvr.model.run_folder import read_metrics
from prvr.prep import Dataset, stream

from .inputs import Inputs
from .measure import Row, command, timed

COPIES = 100


def run(inputs: Inputs) -> Iterator[Row]:
    out, videos = inputs.scratch("scaling"), inputs.real_videos() or [inputs.video(480, 30, 250)]
    (out / "raw").mkdir()
    for number in range(COPIES):
        (out / f"raw/{number}.mp4").write_bytes(videos[number % len(videos)].read_bytes())
    (out / "raw/val.csv").write_text("video,text\n" + "".join(f"{number},x\n" for number in range(COPIES)))
    prep = ["custom", "--videos", out / "raw", "--annotations", out / "raw", "--out"]
    times = [
        command("prvr-prep", *prep, out / name, *how)[0] for name, how in {"a": ["--ray", "local"], "b": []}.items()
    ]
    yield Row(f"prvr-prep --ray local, {COPIES} videos", times[0], "without Ray", times[1])

    model = ["--shards", inputs.shards(train=16, val=2), "--backbone", inputs.backbone()]
    build = ["build", *model, "--split", "train", "--cache"]
    times = [
        command("prvr-cache", *build, out / name, *how)[0]
        for name, how in {"a.h5": ["--ray", "local"], "b.h5": []}.items()
    ]
    yield Row("prvr-cache build --ray local, 16 videos", times[0], "without Ray", times[1])

    train = [*model, "--epochs", 1, "--batch-size", 4, "--device", "cpu", "--out"]
    launcher = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", _free_port(), "-m", "prvr.train"]
    command("torchrun", *launcher, *train, out / "two")
    command("prvr-train", *train, out / "one")
    two, one = (read_metrics(out / name)[-1]["seconds"] / 4 for name in ("two", "one"))
    yield Row("A step in two processes on the CPU", two, "in one", one)

    shards = inputs.shards(train=192, val=16)
    with _served(shards) as address:
        times = [timed(lambda place=place: _epochs(place)) / (3 * 192) for place in (address, shards)]
    yield Row("Feeding a video over HTTP on loopback", times[0], "from disk", times[1])


def _epochs(place: str | Path) -> None:
    for _ in stream(Dataset(place).split("train"), np.tile(np.arange(192), 3).reshape(-1, 48)):
        pass


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _served(folder: Path) -> Iterator[str]:
    port = _free_port()
    code = f"from aiohttp import web; a = web.Application(); a.router.add_static('/', {str(folder)!r});"
    line = [sys.executable, "-uc", f"{code} web.run_app(a, host='127.0.0.1', port={port})"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as server:
        assert server.stdout and server.stdout.readline()
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
