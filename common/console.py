"""Messages and progress go to stderr, results to stdout. No text is ever read as markup."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table

LOG_EVERY_SECONDS = 30

messages = Console(stderr=True, markup=False, highlight=False, emoji=False)
results = Console(markup=False, highlight=False, emoji=False)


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


@contextmanager
def progress(task: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar on a terminal, and writes a line now and then to a log."""
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bar:
        row = bar.add_task(task, total=total, completed=done)
        logged = time.monotonic()

        def advance(count: int) -> None:
            nonlocal done, logged
            done += count
            bar.advance(row, count)
            if bar.disable and time.monotonic() - logged > LOG_EVERY_SECONDS:
                say(f"{task}: {done:,}" + (f" of {total:,}" if total else ""))
                logged = time.monotonic()

        yield advance
