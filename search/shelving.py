"""Decide which volume of a large library holds each video, and write those that are new."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pandas as pd

from ..cache.contents import Cache, Clips
from ..cache.volumes import volume_folder, write_volume
from ..common.console import progress
from ..common.formats import digest
from .shortlist import fills_a_volume


def shelve(
    library: Path,
    recipe: str,
    videos: dict[str, Clips],
    unfinished: Collection[str],
    before: pd.DataFrame | None,
    load: Callable[[str], Clips],
) -> pd.DataFrame:
    """Each video's `volume` and its `first` row there, by its fingerprint.

    A full volume stays while all of its videos do. The others are packed anew, and unfinished ones apart.
    """
    homes: dict[str, tuple[str, int]] = {}
    if before is not None and "volume" in before:
        for name, held in before.drop_duplicates("source").sort_values("first").groupby("volume"):
            sources = [source for source in held["source"] if source in videos]
            full = fills_a_volume(sum(videos[source].times.size for source in sources))
            if full and name == _name(recipe, sources, videos):
                homes |= {source: (str(name), first) for source, first in zip(sources, held["first"])}
    loose = [source for source in videos if source not in homes]
    apart = [each for each in loose if each not in unfinished], [each for each in loose if each in unfinished]
    with progress("Writing volumes", len(loose)) as advance:
        for sources in chain(*(_batches(some, videos) for some in apart)):
            path, count = volume_folder(library) / _name(recipe, sources, videos), 0
            for source in sources:
                homes[source], count = (path.name, count), count + len(videos[source].video)
            if not path.exists():
                shape = count, *load(sources[0]).embeddings.shape[1:]
                write_volume(path, shape, (load(source).embeddings for source in sources))
            advance(len(sources))
    return pd.DataFrame(list(homes.values()), index=list(homes), columns=["volume", "first"])


def clear_old_volumes(library: Cache) -> None:
    """A query that has one open goes on reading it."""
    assert library.path
    folder, used = volume_folder(library.path), {Path(name).stem for name in library.videos.get("volume", [])}
    with suppress(OSError):
        for path in chain(*(folder.glob(f"{'[0-9a-f]' * 16}.{kind}") for kind in ("npy", "faiss"))):
            if path.stem not in used:
                path.unlink()
        folder.rmdir()


def _name(recipe: str, sources: Collection[str], videos: dict[str, Clips]) -> str:
    """A fingerprint of all that a volume holds."""
    return digest(recipe, list(sources), *(videos[source].times.tobytes() for source in sources)) + ".npy"


def _batches(sources: list[str], videos: dict[str, Clips]) -> Iterator[list[str]]:
    batch, frames = [], 0
    for source in sources:
        batch.append(source)
        if fills_a_volume(frames := frames + videos[source].times.size):
            yield batch
            batch, frames = [], 0
    if batch:
        yield batch
