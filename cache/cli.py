"""prvr-cache"""

import json
import time
from typing import TYPE_CHECKING

from ..common.cli import new_app, run, taking
from ..common.console import say, show
from .options import AsJson, named_cache

if TYPE_CHECKING:
    from .contents import Cache

STARTED = time.time()

app = new_app("Encode a split once, into one HDF5 file.")


@app.command()
@taking(named_cache)
def build(cache: "Cache") -> None:
    """Encode a split's frames and queries with a run's model, or with plain CLIP."""
    if cache.path and cache.path.stat().st_mtime < STARTED:
        say(f"Nothing left to do: {cache.path} is there.")
    _show_info(cache, as_json=False)


@app.command()
@taking(named_cache)
def info(cache: "Cache", as_json: AsJson = False) -> None:
    """Say what a cache holds, and what it was made from."""
    _show_info(cache, as_json)


def _show_info(cache: "Cache", as_json: bool) -> None:
    from .source import cache_info

    facts = cache_info(cache)
    show(json.dumps(facts) if as_json else "\n".join(f"{name:<12}{value}" for name, value in facts.items()))


def main() -> None:
    run(app)
