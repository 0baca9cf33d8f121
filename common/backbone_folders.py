"""Backbones that lie in a folder. Such a one is known by its files, wherever they are. This needs no torch."""

import hashlib
from functools import lru_cache
from pathlib import Path

import xxhash

from .formats import digest

LOCAL = "local-dir:"
WEIGHTS = (".safetensors", ".bin", ".pth", ".pt")


def folder_of(backbone: str) -> Path | None:
    return Path(backbone.removeprefix(LOCAL)).expanduser().resolve() if backbone.startswith(LOCAL) else None


def weight_files(folder: Path) -> list[Path]:
    """In the order that open_clip prefers them."""
    files = sorted(
        (path for path in folder.glob("*") if path.suffix in WEIGHTS),
        key=lambda path: (WEIGHTS.index(path.suffix), path),
    )
    return [path for path in files if path.name.startswith("open_clip")] or files


def files_fingerprint(backbone: str) -> str | None:
    """None unless the backbone is a folder that holds weights."""
    if not ((folder := folder_of(backbone)) and (weights := weight_files(folder))):
        return None
    files = [*folder.glob("open_clip_config.json"), *weights]
    return digest(*(_hash(path, path.stat().st_size, path.stat().st_ctime_ns) for path in files))


@lru_cache
def _hash(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # pyright: ignore[reportArgumentType]
