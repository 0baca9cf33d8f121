"""The one loader: batches of frames, streamed out of the shards by their byte ranges."""

import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import simplejpeg

from ..common.cores import usable_cores
from ..common.remote import is_remote
from .folder import Split
from .samples import decode_sample

BATCHES_AHEAD = 2
REMOTE_READS = 16  # at once, to hide their latency

Allocate = Callable[[tuple[int, ...]], np.ndarray]
Pick = Callable[[int, list[float]], np.ndarray]  # a clip and its packed frames' times -> indices of them


@dataclass(frozen=True)
class Batch:
    clips: np.ndarray  # [C] rows of the split's clips
    frames: np.ndarray  # [C,T,size,size,3] uint8 RGB
    times: np.ndarray  # [C,T] seconds in the video
    padding: np.ndarray  # [C] frames at a clip's end that only fill it up


def shuffled_batches(clips: int, size: int, seed: int, epoch: int, drop_last: bool = False) -> list[np.ndarray]:
    """Every clip once. A lone clip at the end has nothing to be contrasted with, so it joins the last batch."""
    order = np.random.default_rng([seed, epoch]).permutation(clips)
    if drop_last and clips > size:
        order = order[: clips - clips % size]
    return np.split(order, range(size, len(order) - 1, size))


def jittered(segments: int, *seed: int) -> Pick:
    """A random packed frame of each segment."""

    def pick(clip: int, times: list[float]) -> np.ndarray:
        choices = len(times) // segments
        return np.arange(segments) * choices + np.random.default_rng([*seed, clip]).integers(choices, size=segments)

    return pick


def recycling() -> Allocate:
    """Hand out memory again once nothing refers to it. Touching fresh pages costs almost as much as decoding."""
    spare: defaultdict[int, list[bytearray]] = defaultdict(list)

    def allocate(shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape)
        memory = spare[size].pop() if spare[size] else bytearray(size)
        array = np.ndarray(shape, np.uint8, memory)
        weakref.finalize(array, spare[size].append, memory)
        return array

    return allocate


def stream(
    split: Split,
    batches: Iterable[np.ndarray],
    pick: Pick | None = None,
    allocate: Allocate | None = None,
    workers: int | None = None,
) -> Iterator[Batch]:
    """Yield `batches` of clips in order, with each segment's centre frame or the ones that `pick` names.

    Threads decode straight into the array from `allocate`, without the GIL, so nothing is copied or pickled.
    """
    segments, choices = split.dataset.sampling.frames, split.dataset.sampling.choices(split.name)
    allocate, size = allocate or recycling(), split.dataset.sampling.size

    def fill(batch: Batch, row: int) -> None:
        clip = int(batch.clips[row])
        times, jpegs = decode_sample(split.read_sample(clip))
        indices = pick(clip, times).tolist() if pick else range(choices // 2, len(times), choices)
        for segment, index in enumerate(indices):
            simplejpeg.decode_jpeg(jpegs[index], buffer=batch.frames[row, segment])
            batch.times[row, segment] = times[index]

    def finish(batch: Batch, rows: list[Future[None]]) -> Batch:
        for row in rows:
            row.result()
        return batch

    ahead: deque[tuple[Batch, list[Future[None]]]] = deque()
    threads = ThreadPoolExecutor(workers or max(usable_cores(), REMOTE_READS * is_remote(split.dataset.folder)))
    try:
        for clips in batches:
            frames, times = allocate((len(clips), segments, size, size, 3)), np.empty((len(clips), segments))
            batch = Batch(clips, frames, times, split.padding[clips])
            ahead.append((batch, [threads.submit(fill, batch, row) for row in range(len(clips))]))
            if len(ahead) > BATCHES_AHEAD:
                yield finish(*ahead.popleft())
        while ahead:
            yield finish(*ahead.popleft())
    finally:
        threads.shutdown(cancel_futures=True)
