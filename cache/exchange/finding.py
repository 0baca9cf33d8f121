"""Which files of a tree hold the videos' features and the queries', and which key is whose."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import pandas as pd

from ...common.errors import UserError, listing
from ...common.files import read_lines
from .stores import HDF5, BigFile, NpzFolder, Store

HDF5_SUFFIXES = (".hdf5", ".h5")
DEPTH = 3  # as in ROOT/tvr/FeatureData/i3d


def as_key(name: str) -> str:
    """An id as it can stand in a file's name, in an HDF5 key and in MS-SL's lists."""
    return re.sub(r"^\.", "%2E", quote(name, "@+=,"))


def video_store(place: Path) -> Store:
    if not place.exists():
        raise UserError(f"{place} does not exist. Give --features the folder or the HDF5 file of the features.")
    found = [place] if place.is_file() else [path for path in _candidates(place) if not _holds_text(path)]
    if len(found) != 1:
        problem = f"features of several kinds:\n{listing(found)}\n" if found else "no feature.bin, HDF5 or .npz files. "
        raise UserError(f"{place} holds {problem}Give --features the folder or the file of the videos' features.")
    path = found[0].parent if found[0].name == "feature.bin" else found[0]
    return HDF5(path) if path.is_file() else BigFile(path) if (path / "feature.bin").exists() else NpzFolder(path)


def text_store(place: Path | None, videos: Store, width: int) -> Store:
    """The named one, or one beside the videos'. Of several, the only one that can be matched with those as it is."""
    found = [place] if place and place.is_file() else _candidates(place or home_of(videos))
    stores = [
        HDF5(path) if path.is_file() else NpzFolder(path, "qid") for path in found if path == place or _holds_text(path)
    ]
    firsts = {store: store.text(next(iter(store.keys))) for store in stores if store.keys}
    matching = [store for store, text in firsts.items() if text.pooled is not None and len(text.pooled) == width]
    with_tokens = [store for store, text in firsts.items() if text.tokens is not None]
    if len(chosen := matching or with_tokens or list(firsts)) != 1:
        lines = f"several:\n{listing(store.path for store in chosen)}\n" if chosen else "none. "
        raise UserError(
            f"Of files with the queries' features, {place or home_of(videos)} holds {lines}Name one with --text."
        )
    return chosen[0]


def home_of(store: Store) -> Path:
    """The folder that holds all of one dataset's features."""
    parent = store.path.resolve().parent
    return parent.parent if parent.name in ("FeatureData", "TextData") else parent


def video_keys(ids: pd.Series, store: Store, prefix: str) -> list[str | None]:
    def spellings(name: str) -> list[str]:
        return [name, as_key(name), name.removeprefix(prefix), prefix + name, PurePosixPath(name).stem]

    keys = [next((key for key in spellings(name) if key in store.keys), None) for name in ids]
    if twice := [name for name, key, count in zip(ids, keys, map(Counter(keys).get, keys)) if key and count != 1]:
        raise UserError(f"These videos all fit one id in {store.path}:\n{listing(twice)}\nSpell them as it does.")
    return keys


def query_keys(queries: pd.DataFrame, videos: list[str | None], store: Store) -> list[str | None]:
    """By a query's video and words, where the tree lists those. Tools number one benchmark's queries differently."""
    listed = {key: (video, _words(text)) for key, video, text in _captions(home_of(store)) if key in store.keys}
    by_words = {caption: key for key, caption in listed.items()}
    places, keys = queries.groupby("video").cumcount(), []
    for name, text, row, place in zip(queries["id"], queries["text"], queries["video"], places):
        caption = (videos[row] if row >= 0 else "", _words(text))
        spellings = [key for key in (name, as_key(name), f"{caption[0]}#enc#{place}") if key in store.keys]
        fitting = [key for key in spellings if listed.get(key) == caption]
        keys.append(
            next(iter(fitting), None) or by_words.get(caption) or next((k for k in spellings if k not in listed), None)
        )
    return keys


def _captions(home: Path) -> Iterator[tuple[str, str | None, str]]:
    for path in sorted([*home.glob("TextData/*.caption.txt"), *home.glob("*.caption.txt")]):
        for key, _, text in (line.strip().partition(" ") for line in read_lines(path)):
            yield key, key.partition("#")[0], text
    for path in sorted(home.glob("*.jsonl")):
        for line in read_lines(path):
            try:
                row = json.loads(line)
                yield str(row["qid"]), row["vid"], row["query"]
            except ValueError, KeyError, TypeError:
                continue  # some other file


def _words(text: str) -> str:
    return "".join(re.findall(r"[^\W_]+", text.lower()))


def _candidates(folder: Path, depth: int = DEPTH) -> list[Path]:
    if (folder / "feature.bin").exists() or any(folder.glob("*.npz")):
        return [folder]
    entries = sorted(path for path in folder.glob("[!.]*"))
    files = [path for path in entries if path.suffix.lower() in HDF5_SUFFIXES and path.is_file()]
    return files + [found for path in entries if depth and path.is_dir() for found in _candidates(path, depth - 1)]


def _holds_text(path: Path) -> bool:
    if path.is_dir():
        return any(path.glob("qid*.npz")) and not any(not file.name.startswith("qid") for file in path.glob("*.npz"))
    return path.parent.name == "TextData" or bool(re.search("query|text", path.name.lower()))
