"""prvr-eval"""

import json
from typing import TYPE_CHECKING

from ..cache.options import AsJson, Device, named_cache, taking
from ..common.cli import new_app, run
from ..common.console import show
from ..common.formats import Json
from . import tables

if TYPE_CHECKING:
    from ..cache.contents import Cache
    from .gallery import Gallery

app = new_app("Score and analyse a cache, building it first if need be.")


@taking(named_cache)
def named_gallery(cache: "Cache", device: Device = None) -> "Gallery":
    from .gallery import Gallery

    return Gallery(cache, device=device)


@app.command()
@taking(named_gallery)
def retrieval(gallery: "Gallery", as_json: AsJson = False) -> None:
    """How often a query's own video ranks among the first K."""
    from .videos import retrieval

    result = retrieval(gallery)
    _report(gallery, result, as_json, tables.retrieval_table({f"{result['queries']:,} queries": result}))


@app.command()
@taking(named_gallery)
def grounding(gallery: "Gallery", as_json: AsJson = False) -> None:
    """How often a frame inside the query's moment ranks among the first K frames."""
    from .frames import grounding

    result = grounding(gallery)
    _report(gallery, result, as_json, tables.grounding_table(result))


def _report(gallery: "Gallery", result: Json, as_json: bool, *shown: tables.Table) -> None:
    from ..cache.source import provenance

    about = provenance(gallery.cache) | {"score": str(gallery.scoring)}
    if as_json:
        show(json.dumps(result | about))
        return
    show(f"Model: {about['model']}\nScore: {about['score']}")
    show(f"Data:  {about['dataset']} ({about['protocol']}), {about['coverage']}")
    for table in shown:
        table.show()


def main() -> None:
    run(app)
