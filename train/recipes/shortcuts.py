"""`train`, for one recipe."""

from pathlib import Path
from typing import Any

from ...cache.build import CacheOrPath
from ..data import Place
from ..job import train
from .situations import Situations


def train_situations(cache: CacheOrPath, val_cache: CacheOrPath, out: Place | None = None, **settings: Any) -> Path:
    """Train or continue a situation head (runs/NAME-situations) on the events of two caches of one model."""
    return train(None, out, cache=cache, val_cache=val_cache, recipe=Situations, **settings)
