"""The options that name a cache, shared by every command that reads one."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from .contents import Cache

CachePath = Annotated[Path, Option(help="The HDF5 file.")]
Run = Annotated[Path | None, Option(help="A run folder or an adapter file; also names its shards.")]
Backbone = Annotated[str | None, Option(help="An open_clip ViT: MODEL or MODEL:TAG. [default: ViT-B-32]")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. [default: cuda if there is one]")]
Precision = Annotated[str | None, Option(help="fp32, bf16 or fp16. [default: the device's fastest]")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def named_cache(
    cache: CachePath = Path("feats.h5"),
    run: Run = None,
    shards: Annotated[Path | None, Option(help="A dataset folder. Without --run: plain CLIP.")] = None,
    split: Annotated[str | None, Option(help="[default: val]")] = None,
    backbone: Backbone = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a cache made from something else.")] = False,
    device: Device = None,
    precision: Precision = None,
) -> "Cache":
    options = dict(locals())
    from .build import build_cache

    return build_cache(**options)


def taking(provider: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a function `provider`'s options in place of its first parameter, which gets `provider`'s result."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        shared = inspect.signature(provider).parameters
        _, *own = inspect.signature(function).parameters.values()

        @wraps(function)
        def command(**options: Any) -> Any:
            provided = provider(**{name: options[name] for name in shared})
            return function(provided, **{each.name: options[each.name] for each in own})

        merged = {**shared, **{each.name: each for each in own}}.values()
        signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in merged])
        command.__dict__["__signature__"] = signature
        command.__annotations__ = {each.name: each.annotation for each in merged}
        return command

    return decorate
