"""Know a user's function or class by what it computes: its code, and every value of theirs that the code can reach."""

import contextlib
import dataclasses
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from ..common.errors import UserError
from ..common.formats import digest

INSTALLED = [Path(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib")]


def name_loss(loss: Any) -> str:
    """Such as moment_loss@1f2e3d, so that another loss never continues this one's run, or is averaged with it."""
    inner = loss.func if isinstance(loss, partial) else loss
    described = _describe(loss, [])
    parts = described if isinstance(loss, FunctionType) and isinstance(described, list) else [described]
    return f"{getattr(inner, '__name__', type(inner).__name__)}@{digest(*parts)[:6]}"


def class_fingerprint(kind: type) -> str:
    return digest(_describe(kind, []))[:8]


def _describe(value: Any, seen: list[Any]) -> Any:
    """As JSON that is the same in every process."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor) and value.requires_grad:
        raise UserError(
            "This loss holds parameters, which would be neither trained nor saved. Make it the loss of a "
            "prvr.train.Method, whose parameters are."
        )
    if isinstance(value, torch.Tensor):
        return [list(value.shape), digest(value.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [list(value.shape), digest(value.tobytes())]
    if isinstance(value, list | tuple):
        return [_describe(item, seen) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(digest(_describe(item, [])) for item in value)
    if any(value is other for other in seen):
        return "seen"
    seen.append(value)
    if isinstance(value, Mapping):
        return [_describe(item, seen) for item in value.items()]
    if isinstance(value, partial):
        return _describe([value.func, value.args, sorted(value.keywords.items())], seen)
    if isinstance(value, MethodType):
        return _describe([value.__func__, value.__self__], seen)
    if isinstance(value, staticmethod | classmethod | property):
        return _describe(value.fget if isinstance(value, property) else value.__func__, seen)
    if isinstance(value, ModuleType) or (_is_code(value) and not _is_the_users(value)):
        return _describe([getattr(value, name, None) for name in ("__name__", "__wrapped__")], seen)
    if isinstance(value, FunctionType):
        return _describe_function(value, seen)
    if isinstance(value, type) and dataclasses.is_dataclass(value):  # its methods are Python's own
        return _describe([[each.name, getattr(value, each.name, None)] for each in dataclasses.fields(value)], seen)
    if isinstance(value, type):
        own = {name: each for name, each in vars(value).items() if not name.startswith("_") or inspect.isfunction(each)}
        own.pop("__annotate_func__", None)  # Python's own, and it reaches the class's line number
        return _describe([value.__bases__, own], seen)
    if hasattr(value, "__dict__") and (
        _is_the_users(type(value)) or isinstance(value, torch.nn.Module) or callable(value)
    ):
        return _describe([type(value), vars(value)], seen)
    with contextlib.suppress(Exception):
        return digest(pickle.dumps(value, 5))
    return type(value).__name__  # a file, a lock or the like


def _describe_function(function: FunctionType, seen: list[Any]) -> list[Any]:
    names = sorted({name for code in _codes(function.__code__) for name in code.co_names})
    reached = {"defaults": function.__defaults__, "keyword defaults": function.__kwdefaults__}
    reached = {name: value for name, value in reached.items() if value} | dict(
        inspect.getclosurevars(function).nonlocals
    )
    for name in (name for name in names if name in function.__globals__):
        value = function.__globals__[name]
        if isinstance(value, ModuleType):
            if _is_the_users(value):
                reached |= {f"{name}.{each}": getattr(value, each) for each in names if hasattr(value, each)}
        elif not (_is_code(value) and value.__name__ == name and not _is_the_users(value)):
            reached[name] = value
    return [_text_of(function), *(_describe(item, seen) for item in reached.items())]


def _text_of(function: FunctionType) -> Any:
    if function.__name__ != "<lambda>":  # several may share a line
        with contextlib.suppress(OSError):  # typed at a prompt
            return inspect.getsource(function.__code__)
    return [
        [code.co_code.hex(), code.co_names, [repr(each) for each in code.co_consts if not isinstance(each, CodeType)]]
        for code in _codes(function.__code__)
    ]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or inspect.isclass(value)


def _is_the_users(code: Any) -> bool:
    """Not of prvr, Python or an installed library."""
    name = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", None) or ""
    if inspect.isbuiltin(code) or name.partition(".")[0] in {"prvr", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or not (file and any(map(Path(file).is_relative_to, INSTALLED)))
