"""Decode in other processes, so that a file that hangs or crashes the decoder costs only itself."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

import loky
from pebble import ProcessExpired, ProcessPool

from .frame_folder import Media
from .picture import Unreadable

PATIENCE_SECONDS = 600.0
PATIENCE_SECONDS_A_MEGABYTE = 2.0


class HasMedia(Protocol):
    @property
    def media(self) -> Media: ...


Job = TypeVar("Job", bound=HasMedia)
Result = TypeVar("Result")


class Runner(Protocol):
    """Yields each job with its result or its failure, as they finish."""

    def __call__(
        self, work: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[Job, Result | Unreadable]]: ...


def local_runner(workers: int | None = None) -> Runner:
    return lambda work, jobs: run_jobs(work, jobs, workers or loky.cpu_count())


def run_jobs(
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int
) -> Iterator[tuple[Job, Result | Unreadable]]:
    """Few jobs are in flight, so few results wait in memory."""
    waiting = iter(jobs)
    running: dict[Future[Result], Job] = {}
    pool = ProcessPool(workers, initializer=_end_with_parent)
    try:
        while True:
            for job in islice(waiting, 2 * workers - len(running)):
                running[pool.schedule(work, [job], timeout=patience(job))] = job
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), _outcome(future)
    finally:
        pool.stop()
        pool.join()


def patience(job: HasMedia) -> float:
    size = job.media.stat().st_size if isinstance(job.media, Path) and job.media.exists() else 0
    return PATIENCE_SECONDS + PATIENCE_SECONDS_A_MEGABYTE * size / 1e6


def _outcome(future: Future[Result]) -> Result | Unreadable:
    try:
        return future.result()
    except Unreadable as failure:
        return failure
    except TimeoutError:
        return Unreadable("the decoder hung on it")
    except ProcessExpired:
        return Unreadable("the decoder crashed on it, or ran out of memory")
    except OSError as error:
        return Unreadable(f"it cannot be read ({error.strerror})")


def _end_with_parent() -> None:
    """A worker that outlived a killed command would keep its lock on the output."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
