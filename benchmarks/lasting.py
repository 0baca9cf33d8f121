"""What a long recording costs in memory, and what one more video costs a large library."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from prvr.cache import open_cache
from prvr.search.words.store import open_store
from prvr.search.words.updating import Reading

from .inputs import Inputs
from .libraries import library
from .measure import Row, command


def run(inputs: Inputs) -> Iterator[Row]:
    small, large = library(inputs, 1), library(inputs, 1000)
    for path in (small, large):
        _note_no_subtitles(path)
    for gop, label in ((30, "One more video, at 1,000 hours"), (60, "One that fills a volume")):
        seconds = []
        for path in (small, large):
            (new := path.parent / "videos/new").mkdir(exist_ok=True)
            shutil.copy(inputs.video(180, 30, gop), new)
            seconds.append(command("prvr-search", "index", new.parent, "--cache", path)[0])
        note = f"{seconds[1] - seconds[0]:.1f} s more"
        yield Row(label, seconds[1], "the same at 1 hour", seconds[0], note)
    for path in (small, large):
        shutil.rmtree(path.parent / "videos/new")
        forgetting, _ = command("prvr-search", "forget", path.parent / "videos/new", "--cache", path)
    yield Row("prvr-search forget of those two", forgetting)
    yield Row("prvr-search info", command("prvr-search", "info", "--cache", large)[0])

    for minutes in (10, 600):
        videos, cache = inputs.folder_of(inputs.video(180, 60 * minutes, 250)), inputs.scratch("library") / "library.h5"
        seconds, memory = command("prvr-search", "index", videos, "--backbone", "ViT-B-32", "--cache", cache)
        yield Row(f"prvr-search index, one recording of {minutes} min", seconds, note=f"{memory:.2f} GB")


def _note_no_subtitles(path: Path) -> None:
    """As indexing would have, of real videos."""
    videos = open_cache(path).videos
    with open_store(path, writing=True) as store, store.transaction():
        for name, source in zip(videos["id"], videos["source"]):
            store.set_video(name, Reading(Path(name), source, 0, []).stamp({}), None, {})
