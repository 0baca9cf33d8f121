"""What every command does alike: no traceback for a problem that is not a bug."""

import atexit
import gc
import inspect
import io
import os
import re
import sys
from annotationlib import Format
from collections import ChainMap
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from .console import printable
from .errors import UserError


def new_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def taking(*providers: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Share options between commands: a function gets the providers' options, and their results as arguments."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        shared = [_parameters(provider) for provider in providers]
        own = dict(list(_parameters(function).items())[len(providers) :])

        @wraps(function)
        def command(**options: Any) -> Any:
            provided = [
                provider(**{name: options[name] for name in names}) for provider, names in zip(providers, shared)
            ]
            return function(*provided, **{name: options[name] for name in own})

        merged = ChainMap[str, inspect.Parameter](*shared, own).values()
        command.__dict__["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in merged])
        command.__annotations__ = {each.name: each.annotation for each in merged}
        return command

    return decorate


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Their types may be ones that only the type checker imports."""
    return dict(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters)


def run(app: typer.Typer) -> None:
    gc.set_threshold(20_000)  # importing torch and open_clip makes a million objects, none of them garbage
    atexit.register(_leave_quickly)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe may not be set up for every letter
    try:
        app()
    except UserError as error:
        sys.exit(printable(f"error: {error}"))
    except OSError as error:
        sys.exit(f"error: {error}. Mend that and run the same command: finished work is kept.")
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error))):
            raise
        memory = "The GPU's memory" if "CUDA" in str(error) else "Memory"
        sys.exit(
            f"error: {memory} ran out. Stop what else uses it, or choose a smaller --batch-size or --backbone, or "
            "another --device. Finished work is kept."
        )


def _leave_quickly() -> None:
    """Freeing torch's objects takes two seconds. Triton would then list its own as leaks, so stderr is shut."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
