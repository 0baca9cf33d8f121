"""Describe a user's method for a file, and find it again among the code that they have named."""

import inspect
from annotationlib import Format
from functools import cache
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from ..common.errors import UserError
from ..common.settings import checked
from ..common.user_code import import_class, imported_subclasses
from .code_fingerprint import class_fingerprint
from .method import Method
from .ms_sl import MSSL
from .scorers import Scorer, built_in_scorer
from .spec import MethodSpec, ModelSpec, Scoring
from .tensors import Tensors

PREFIX = "method."  # before the names of its tensors

BUILT_IN = {"prvr.MSSL": MSSL}  # by a name that no user's class can have


@cache
def code_of(kind: type) -> str:
    return "" if kind in BUILT_IN.values() else class_fingerprint(kind)


def describe_method(kind: type[Method], settings: Any, width: int, text_width: int | None = None) -> MethodSpec:
    file = Path(inspect.getmodule(kind).__dict__.get("__file__") or "FILE.py").name
    values = TypeAdapter(kind.Settings).dump_python(settings, mode="json")
    name = next((name for name, each in BUILT_IN.items() if each is kind), kind.__name__)
    return MethodSpec(name, file, code_of(kind), values, width, None if text_width == width else text_width)


def find_method(spec: MethodSpec) -> type[Method]:
    """The class of that name, with the same code if there are several."""
    if spec.name in BUILT_IN:
        return BUILT_IN[spec.name]
    if not imported_subclasses(Method, spec.name):
        import_class(spec.name)  # if it is installed
    if not (found := imported_subclasses(Method, spec.name)):
        raise UserError(
            f"This model needs the method {spec.name}, which was in {spec.file}. prvr runs no code unless you name it: "
            f"pass --recipe {spec.file}:{spec.name}, or in Python import the class first."
        )
    return next((kind for kind in found if code_of(kind) == spec.code), found[0])


def code_has_changed(spec: MethodSpec) -> bool:
    return bool(imported_subclasses(Method, spec.name)) and code_of(find_method(spec)) != spec.code


def new_method(spec: ModelSpec) -> Method | None:
    if spec.method is None:
        return None
    kind = find_method(spec.method)
    asks = "text_width" in inspect.signature(kind, annotation_format=Format.STRING).parameters
    more = {"text_width": spec.method.text_width or spec.method.width} if asks else {}
    return kind(checked(kind.Settings, spec.method.settings), spec.method.width, spec.frames or 1, **more).eval()


def load_method(spec: ModelSpec, tensors: Tensors) -> Method | None:
    """Alone, without the backbone."""
    if (method := new_method(spec)) is None:
        return None
    own = {name.removeprefix(PREFIX): torch.tensor(x) for name, x in tensors.items() if name.startswith(PREFIX)}
    try:
        method.load_state_dict(own)
    except RuntimeError:
        raise UserError(
            f"{type(method).__name__} has other tensors than it was trained with. Restore its code."
        ) from None
    return method.requires_grad_(False)


def scorer_for(scoring: Scoring, method: Method | None) -> Scorer:
    if scoring.pooling != "method":
        return built_in_scorer(scoring)
    if method is None or not method.overrides("score"):
        raise UserError("This model has no score of its own. Choose another pooling.")
    return method.scorer()
