"""Backbones that lie in a folder. Such a one is known by its files, wherever they are. This needs no torch."""

import hashlib
from functools import lru_cache
from pathlib import Path

import xxhash

from ..common.formats import digest

LOCAL = "local-dir:"
WEIGHTS = (".safetensors", ".bin", ".pth", ".pt")


def folder_of(backbone: str) -> Path | None:
    return Path(backbone.removeprefix(LOCAL)).expanduser().resolve() if backbone.startswith(LOCAL) else None


def files_fingerprint(backbone: str) -> str | None:
    """None unless the backbone is a folder that holds weights."""
    folder = folder_of(backbone)
    weights = sorted(path for path in folder.glob("*") if path.suffix in WEIGHTS) if folder else []
    if not (folder and weights):
        return None
    chosen = [path for path in weights if path.name.startswith("open_clip")] or weights  # as open_clip prefers them
    files = [*folder.glob("open_clip_config.json"), *chosen]
    return digest(*(_hash(path, path.stat().st_size, path.stat().st_ctime_ns) for path in files))


@lru_cache
def _hash(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # pyright: ignore[reportArgumentType]
