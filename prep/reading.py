"""The two names that read what `prepare` writes, so that one import serves for both."""

from ..dataset.folder import Dataset
from ..dataset.loader import stream

__all__ = ["Dataset", "stream"]
