"""prvr-cache"""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Context, Option

from ..common.cli import new_app, run, taking
from ..common.console import say, show
from ..common.errors import UserError
from ..common.formats import Json
from .options import AsJson, Backbone, CachePath, cache_options, named_cache

if TYPE_CHECKING:
    from .contents import Cache

STARTED = time.time()

app = new_app("Encode a split once, into one HDF5 file.")


@app.command()
@taking(named_cache)
def build(cache: Cache) -> None:
    """Encode a split's frames and queries with a run's model, or with plain CLIP."""
    if cache.path and cache.path.stat().st_mtime < STARTED:
        say(f"Nothing left to do: {cache.path} is there.")
    _show_info(cache, as_json=False)


@app.command()
@taking(named_cache)
def info(cache: Cache, as_json: AsJson = False) -> None:
    """Say what a cache holds, and what it was made from."""
    _show_info(cache, as_json)


@app.command("import", no_args_is_help=True)
def import_(
    features: Annotated[Path, Option(help="MS-SL's or Moment-DETR's folder, or an HDF5 file of videos.")],
    shards: Annotated[str, Option(metavar="PATH", help="The dataset. prvr-prep --manifest-only is enough.")],
    cache: CachePath = Path("feats.h5"),
    split: str = "val",
    text: Annotated[Path | None, Option(help="The queries' features. [default: beside the videos']")] = None,
    name: Annotated[str | None, Option(help="What results call the features. [default: their files' names]")] = None,
    fps: Annotated[float | None, Option(help="Rows a second. [default: spread over each video]")] = None,
    allow_missing: Annotated[
        bool, Option("--allow-missing", help="Go without ids that have no features. Results will say so.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a cache made from something else.")] = False,
) -> None:
    """Make a cache from published features, with no videos and no model."""
    options: Json = dict(locals())
    from .exchange.importing import import_features

    _show_info(import_features(**options), as_json=False)


@app.command(no_args_is_help=True)
@taking(cache_options)
def export(
    options: Json,
    context: Context,
    out: Annotated[Path | None, Option(help="The folder to write. [default: exports/NAME]")] = None,
    form: Annotated[
        Literal["npy", "ms-sl", "moment-detr", "open-clip", "peft", "adapter"] | None,
        Option("--format", help="[default: open-clip with --run alone, else npy]"),
    ] = None,
) -> None:
    """Write features for other code bases, or a run's model to share."""
    from .build import build_cache
    from .export import export_adapter, export_features, export_model, export_peft

    named, run = context.get_parameter_source("cache"), options["run"]
    run_alone = run and not (options["shards"] or options["split"] or (named and named.name != "DEFAULT"))
    if (form := form or ("open-clip" if run_alone else "npy")) == "npy":
        show(str(export_features(build_cache(**options), out or Path("exports", options["cache"].stem))))
    elif form in ("ms-sl", "moment-detr"):
        from .exchange.trees import every_split, export_tree

        cache, how = (
            build_cache(**options),
            {name: options[name] for name in ("overwrite", "device", "precision", "ray")},
        )
        caches = [cache] if options["split"] else every_split(cache, **how)
        show(str(export_tree(caches, out or Path("exports", f"{options['cache'].stem}-{form}"), form)))
    elif not run_alone:
        raise UserError(f"--format {form} exports a run. Give --run, and no cache or shards.")
    elif form == "open-clip":
        show(f"local-dir:{export_model(run, out or Path('exports', run.name), options['overwrite'])}")
    else:
        write = export_peft if form == "peft" else export_adapter
        show(str(write(run, out or Path("exports", f"{run.name}-{form}"), options["overwrite"])))


@app.command()
def fetch(backbone: Backbone = None) -> None:
    """Download a backbone's weights and tokenizer now, for machines that cannot."""
    from ..common.backbones import resolve_backbone
    from ..model.encoders.backbone import load_backbone
    from ..model.encoders.tokens import load_tokenizer
    from ..model.spec import DEFAULT_BACKBONE

    load_backbone(name := resolve_backbone(backbone or DEFAULT_BACKBONE))
    load_tokenizer(name)
    say(f"{name} is in Hugging Face's cache, which $HF_HOME names.")


def _show_info(cache: Cache, as_json: bool) -> None:
    from .info import cache_info

    facts = cache_info(cache)
    lines = [f"{name:<12}{value}" for name, value in facts.items() if name != "notes"]
    show(json.dumps(facts) if as_json else "\n".join([*lines, *(f"{'note':<12}{note}" for note in facts["notes"])]))


def main() -> None:
    run(app)
