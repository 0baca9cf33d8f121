"""Decode in other processes, so that a file that hangs or crashes the decoder costs only itself."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

from pebble import ProcessExpired, ProcessPool

from .picture import Unreadable

PATIENCE_SECONDS = 600.0
PATIENCE_SECONDS_A_MEGABYTE = 2.0


class HasMedia(Protocol):
    @property
    def media(self) -> Path: ...


Job = TypeVar("Job", bound=HasMedia)
Result = TypeVar("Result")


def run_jobs(
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int
) -> Iterator[tuple[Job, Result | Unreadable]]:
    """Yield each job with its result or its failure, as they finish. Few results wait in memory."""
    waiting = iter(jobs)
    running: dict[Future[Result], Job] = {}
    pool = ProcessPool(workers, initializer=_end_with_parent)
    try:
        while True:
            for job in islice(waiting, 2 * workers - len(running)):
                patience = PATIENCE_SECONDS + PATIENCE_SECONDS_A_MEGABYTE * job.media.stat().st_size / 1e6
                running[pool.schedule(work, [job], timeout=patience)] = job
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), _outcome(future)
    finally:
        pool.stop()
        pool.join()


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
