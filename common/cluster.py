"""Run jobs on a Ray cluster. Workers only return bytes, so a lost one costs no more than what it held."""

import faulthandler
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from .errors import Unreadable, UserError
from .extras import need
from .workers import HasMedia, Runner, patience

RETRIES = 3


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """`auto` finds a running cluster, and `local` starts one for this command."""
    if address == "local":  # a cluster for one command stays on loopback
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = need("ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    own = {"include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (ConnectionError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Could not reach Ray at {address}: {cause} Run `ray start`, or pass --ray local.") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def as_finished[Item](
    ray: Any, submit: Callable[[Item], Any], items: Iterable[Item], resource: str
) -> Iterator[tuple[Item, Any]]:
    """Yield each item with its finished task's reference. Few are in flight, however the cluster grows."""
    waiting, running = iter(items), {}
    while True:
        room = 2 * max(1, int(ray.cluster_resources().get(resource, 1))) - len(running)
        running |= {submit(item): item for item in islice(waiting, max(0, room))}
        if not running:
            return
        (done,), _ = ray.wait(list(running), num_returns=1)
        yield running.pop(done), done


def cluster_runner(address: str) -> Runner:
    def run[Job: HasMedia, Result](
        work: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[Job, Result | Unreadable]]:
        with connected(address) as ray:
            task = ray.remote(max_retries=RETRIES)(_attempt)
            for job, done in as_finished(ray, partial(task.remote, work), jobs, "CPU"):
                try:
                    yield job, ray.get(done)
                except ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError:
                    yield job, Unreadable("the decoder crashed or hung on it, on every try")

    return run


def _attempt[Job: HasMedia, Result](work: Callable[[Job], Result], job: Job) -> Result | Unreadable:
    faulthandler.dump_traceback_later(
        patience(job), file=sys.__stderr__ or 2, exit=True
    )  # ends even a worker that is stuck in C
    try:
        return work(job)
    except Unreadable as failure:
        return failure
    except OSError as error:
        return Unreadable(f"a Ray node cannot read it ({error.strerror}); all need the videos at the same path")
    finally:
        faulthandler.cancel_dump_traceback_later()
