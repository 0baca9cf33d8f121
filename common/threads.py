"""Overlap reading with whatever uses it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def read_ahead[Item, Result](read: Callable[[Item], Result], items: Iterable[Item], ahead: int = 2) -> Iterator[Result]:
    """`map`, in threads that stay only a few items in front."""
    with ThreadPoolExecutor(ahead) as threads:
        waiting = deque()
        for item in items:
            waiting.append(threads.submit(read, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)
