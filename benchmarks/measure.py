"""Timing, and the rows that benchmarks report."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from prvr.model.runtime import PRECISIONS, pick_runtime

BIN = Path(sys.executable).parent
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class Row:
    stage: str
    ours: float  # seconds
    peer: str = ""
    theirs: float | None = None
    note: str = ""

    def __str__(self) -> str:
        beside = [duration(self.theirs), f"{self.theirs / self.ours:.2f}x"] if self.theirs else ["", ""]
        return f"| {' | '.join([self.stage, duration(self.ours), self.peer, *beside, self.note])} |"


def duration(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def peer_precision() -> str:
    """As many bits as prvr uses here. On a GPU the papers' 16 are fp16."""
    return "fp16" if DEVICE == "cuda" else pick_runtime().precision


def peer_autocast() -> torch.autocast:
    return torch.autocast(DEVICE, PRECISIONS[peer_precision()], enabled=peer_precision() != "fp32")


def timed(work: Callable[[], object], repeats: int = 1, warm_ups: int = 0) -> float:
    """The median wall time, waiting for the GPU if one is in use."""
    times = []
    for _ in range(warm_ups + repeats):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return sorted(times[warm_ups:])[repeats // 2]


def command(name: str, *arguments: object) -> tuple[float, float]:
    """Run one of prvr's commands. Returns its wall time, and its peak memory in GB."""
    # A child starts out with its parent's peak memory, so a small process in between does the measuring.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)"
    )
    line = [sys.executable, "-c", launcher, BIN / name, *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr)
    seconds, gigabytes = map(float, result.stdout.split())
    return seconds, gigabytes


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-y", "-loglevel", "error", *map(str, arguments)], check=True)


@contextmanager
def one_core() -> Iterator[None]:
    """Confine this thread, and the threads and processes that it starts. torch must not spin a second thread there."""
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {min(cores)})
    torch.set_num_threads(1)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(threads)
