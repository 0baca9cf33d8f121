"""Import what only some features need."""

from importlib import import_module
from typing import Any

from .errors import UserError


def need(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs {error.name}, which is not installed. In prvr's folder, run: pip install '.[{extra}]'"
        ) from None
