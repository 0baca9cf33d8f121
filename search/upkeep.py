"""`library_info` and `forget`: see what a library holds, and take a folder out of it."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ..cache.about import LibraryAbout
from ..cache.contents import Cache
from ..cache.file import open_cache
from ..cache.provenance import describe_model
from ..cache.volumes import volume_folder
from ..common.console import printable
from ..common.errors import UserError
from ..common.files import exclusive
from ..common.formats import Json
from ..video.timeline import Spans
from .files import is_under, known_files, spellings
from .shortlist import keep_in_step
from .words.store import open_store, words_path
from .writer import LibraryWriter


def library_info(path: Cache | str | Path = "library.h5") -> Json:
    cache = path if isinstance(path, Cache) else open_cache(path)
    about, videos = _about(cache), cache.videos
    assert cache.path
    roots = [
        {"root": root, "videos": len(own), "hours": own["duration"].sum() / 3600}
        | {
            "mounted": any(map(os.path.exists, own["id"][:: 1 + len(own) // 20])),
            "excluded": about.excluded.get(str(root), []),
        }
        for root, own in videos.groupby("root")
    ]
    origins, broken = {}, {}
    if words_path(cache.path).exists():
        with open_store(cache.path) as store:
            origins, broken = (store.origins(), store.problems()) if store.made else ({}, {})
    files = cache.path, words_path(cache.path), *volume_folder(cache.path).glob("[!.]*")
    return {
        "cache": str(cache.path),
        "model": describe_model(cache),
        "fps": about.library.fps,
        "videos": len(videos),
        "hours": videos["duration"].sum() / 3600,
        "bytes": sum(file.stat().st_size for file in files if file.exists()),
        "words": dict(Counter(filter(None, map(origins.get, videos["id"])))),
        "broken_subtitles": {printable(name): cause for some in broken.values() for name, cause in some.items()},
        "roots": roots,
        "away": sorted(about.away),
        "unreadable": {printable(name): cause for name, cause in about.unreadable.items()},
        "damaged": damaged_videos(cache),
        "unfinished": videos["id"][videos["source"].isin(about.unfinished)].tolist(),
    }


def forget(folder: str | Path, cache: str | Path = "library.h5") -> list[str]:
    """Delete a library's encodings of a folder's videos or of one video, even if they are away. Returns their paths."""
    path, places = Path(cache), spellings(folder)
    with exclusive(path):
        old = open_cache(path)
        about, known = _about(old), known_files(old.videos)
        sources = about.away | {file.id: file.source for file in known}
        gone = {name for name in (*sources, *about.unreadable) if is_under(name, places)}
        if not gone:
            raise UserError(f"{path} holds nothing under {folder}. prvr-search info lists what it holds.")
        if not (files := [file for file in known if file.id not in gone]):
            raise UserError(
                f"That is all that {path} holds. Delete the library instead, with any {path.name}.* beside it."
            )
        unreadable = {name: cause for name, cause in about.unreadable.items() if name not in gone}
        writer = LibraryWriter(path, old, old.adapter, replace(about, unreadable=unreadable), None)
        writer.publish([file for file in files if writer.has(file.source) or file.source in writer.stretches], gone)
        unwanted = set(sources.values()) - {source for name, source in sources.items() if name not in gone}
        for name in writer.parts.names(""):
            if name.partition("-")[2].partition("@")[0] in unwanted:
                writer.parts.discard(name)
        writer.parts.tidy()
        with open_store(path, writing=True) as store:
            store.keep_only(sources.keys() - gone, set(sources.values()) - unwanted, thoroughly=True)
        keep_in_step(open_cache(path))
    return sorted(gone)


def damaged_videos(library: Cache) -> dict[str, Spans]:
    damaged, videos = _about(library).damaged, library.videos
    return {name: damaged[source] for name, source in zip(videos["id"], videos["source"]) if source in damaged}


def _about(cache: Cache) -> LibraryAbout:
    if not cache.library:
        raise UserError(f"{cache.path} is a dataset's cache, not a library. Name another --cache, or use prvr-cache.")
    return cache.library
