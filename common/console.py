"""Messages and progress go to stderr, results to stdout. No text is ever read as markup."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from rich import box
from rich.console import Console
from rich.table import Table

LOG_EVERY_SECONDS = 30

messages = Console(stderr=True, markup=False, highlight=False, emoji=False)
results = Console(markup=False, highlight=False, emoji=False)


class Advance(Protocol):
    def __call__(self, count: float, /, earlier: bool = False) -> None:
        """Work that was done `earlier` says nothing about the time that is left."""


def printable(text: str) -> str:
    """A file's name or a caption must not steer the terminal."""
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)


def say(message: str) -> None:
    messages.print(printable(message), soft_wrap=True)


def show(result: str) -> None:
    results.print(printable(result), soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], to: Console = results) -> None:
    """The first column labels the rows; the others hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for number, name in enumerate(header):
        table.add_column(name, justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(format_cell, row))
    to.print(table)


def format_cell(value: object, decimals: int = 1) -> str:
    if isinstance(value, float):
        return f"{value:,.{decimals}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else printable(str(value))


def agreed(question: str, yes: bool) -> bool:
    """Without a terminal, only `yes` agrees."""
    from rich.prompt import Confirm

    try:
        return yes or (messages.is_terminal and Confirm.ask(question, console=messages, default=False))
    except EOFError:
        return False


def describe_time(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


@contextmanager
def progress(
    task: str, total: float | None, done: float = 0, amount: Callable[[Any], str] = "{:,}".format
) -> Iterator[Advance]:
    """Yield a function that advances a bar on a terminal, and writes a line now and then to a log."""
    from rich.progress import BarColumn, Progress, TextColumn

    first, started = done, time.monotonic()

    def state() -> str:
        if not total:
            return amount(done)
        left = (total - done) * (time.monotonic() - started) / (done - first) if total > done > first else 0
        return f"{amount(done)} of {amount(total)}" + f", about {describe_time(left)} left" * (left >= 1)

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[state]}")
    with Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bar:
        row = bar.add_task(task, total=total, completed=int(done), state=state())
        logged = started

        def advance(count: float, earlier: bool = False) -> None:
            nonlocal done, first, logged
            done, first = done + count, first + count * earlier
            bar.update(row, completed=done, state=state())
            if bar.disable and time.monotonic() - logged > LOG_EVERY_SECONDS:
                say(f"{task}: {state()}")
                logged = time.monotonic()

        yield advance
