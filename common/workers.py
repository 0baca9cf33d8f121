"""Decode in other processes, so that a file that hangs or crashes the decoder costs only itself."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Protocol

from .cores import usable_cores
from .errors import Unreadable

PATIENCE_SECONDS = 600.0
PATIENCE_SECONDS_A_MEGABYTE = 2.0
# A worker that is not forked first imports the user's script again, and with it torch.
PROCESSES: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class HasMedia(Protocol):
    @property
    def media(self) -> object: ...


class Runner(Protocol):
    """Yields each job with its result or its failure, as they finish."""

    def __call__[Job: HasMedia, Result](
        self, work: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[Job, Result | Unreadable]]: ...


def local_runner(workers: int | None = None) -> Runner:
    return lambda work, jobs: run_jobs(work, jobs, workers or usable_cores())


def run_jobs[Job: HasMedia, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int, urgent: deque[Job] | None = None
) -> Iterator[tuple[Job, Result | Unreadable]]:
    """A worker has one job at a time and a pipe of its own, so whatever befalls it has one file to blame.

    Jobs that the caller puts into `urgent` meanwhile go before the rest.
    """
    waiting, busy, idle = iter(jobs), list[Worker](), list[Worker]()

    def hand_out() -> None:
        while len(busy) < workers and (job := urgent.popleft() if urgent else next(waiting, None)) is not None:
            busy.append(idle.pop() if idle else Worker(work))
            busy[-1].give(job)

    try:
        hand_out()
        while busy:
            oldest = min(busy, key=lambda each: each.deadline)
            ready = wait([each.pipe for each in busy], max(0, oldest.deadline - time.monotonic()))
            for worker in [each for each in busy if each.pipe in ready] or [oldest]:
                finished = worker.job, worker.outcome()
                idle.append(busy.pop(busy.index(worker)))
                hand_out()
                yield finished
                hand_out()
    finally:
        for worker in busy + idle:
            worker.stop()


def patience(job: HasMedia) -> float:
    size = job.media.stat().st_size if isinstance(job.media, Path) and job.media.exists() else 0
    return PATIENCE_SECONDS + PATIENCE_SECONDS_A_MEGABYTE * size / 1e6


class Worker:
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work
        self._start()

    def give(self, job: Any) -> None:
        if not self.process.is_alive():
            self._start()
        self.job, self.deadline = job, time.monotonic() + patience(job)
        self.pipe.send(job)

    def outcome(self) -> Any:
        """To be asked when its pipe is ready, or its time is up."""
        try:
            if self.pipe.poll():
                return self.pipe.recv()
            failure = Unreadable("the decoder hung on it")
        except EOFError, OSError:
            failure = Unreadable("the decoder crashed on it, or ran out of memory")
        self.stop()
        return failure

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def _start(self) -> None:
        self.pipe, theirs = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=_serve, args=(self.work, theirs), daemon=True)
        self.process.start()
        theirs.close()


def _serve(work: Callable[[Any], Any], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command stops its workers itself
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.freeze()  # so that collecting looks only at what a job made
    with suppress(EOFError, BrokenPipeError):
        while job := pipe.recv():
            try:
                outcome = work(job)
            except Unreadable as failure:
                outcome = failure
            except OSError as error:
                outcome = Unreadable(f"it cannot be read ({error.strerror})")
            except Exception as error:  # a file that trips a library in a new way still costs only itself
                outcome = Unreadable(f"the decoder failed on it ({error!r})")
            pipe.send(outcome)
            gc.collect()  # PyAV's objects form cycles, which hold whole frames


def _end_with_parent() -> None:
    """A worker that outlived a killed command would keep its lock on the output."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
