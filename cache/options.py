"""The options that name a cache, shared by every command that reads one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ..common.cli import taking
from ..common.errors import UserError
from ..common.user_code import import_class

if TYPE_CHECKING:
    from .contents import Cache

CachePath = Annotated[Path, Option(help="The HDF5 file.")]
Run = Annotated[
    Path | None, Option(help="A run folder, which also names its shards; an adapter file; or hf-hub:ORG/REPO.")
]
Backbone = Annotated[str | None, Option(help="An open_clip model: MODEL or MODEL:TAG. [default: ViT-B-32]")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N, or the untried mps. [default: cuda if there is one]")]
Precision = Annotated[str | None, Option(help="fp32, bf16 or fp16. [default: the device's fastest]")]
Sentences = Annotated[
    str | None, Option(metavar="MODEL", help="The sentence encoder for timed text. [default: a multilingual MiniLM]")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def own_code(
    recipes: Annotated[
        list[str] | None, Option("--recipe", metavar="FILE.py:CLASS", help="Import the method that a run needs.")
    ] = None,
) -> None:
    for reference in recipes or []:
        if import_class(reference) is None:
            raise UserError(f"No method '{reference}' is installed. Give --recipe as FILE.py:CLASS.")


@taking(own_code)
def cache_options(
    _: None,
    cache: CachePath = Path("feats.h5"),
    run: Run = None,
    shards: Annotated[
        str | None, Option(metavar="PATH", help="A dataset folder or address. Without --run: plain CLIP.")
    ] = None,
    features: Annotated[
        Path | None, Option(help="For a run on cached features: a cache of such. [default: its val cache]")
    ] = None,
    split: Annotated[str | None, Option(help="[default: val]")] = None,
    backbone: Backbone = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a cache made from something else.")] = False,
    device: Device = None,
    precision: Precision = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Encode on a Ray cluster: auto, local or HOST:PORT.")
    ] = None,
) -> dict[str, Any]:
    return {name: value for name, value in locals().items() if name != "_"}


@taking(cache_options)
def named_cache(options: dict[str, Any]) -> Cache:
    from .build import build_cache

    return build_cache(**options)
