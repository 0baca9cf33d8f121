"""Methods that read a query's token features and all of a video's frames, and so work on cached features alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .method import Method


class Summary(NamedTuple):
    """Videos as such a method keeps them: each is one clip of T parts, with a finer view beside it."""

    parts: Tensor  # [V,T,D']
    ranges: np.ndarray  # [V,T,2] each part's first frame, and the one after its last
    detail: Tensor  # [V,N,D'], and zeros past a video's end


class WholeVideoMethod(Method):
    def embed_tokens(self, queries: Sequence[Tensor]) -> Tensor:
        """Each query's token features [L,D] -> [Q,D']"""
        raise NotImplementedError

    def embed_videos(self, videos: Sequence[Tensor]) -> Summary:
        """From each video's features [frames,D], at their own lengths."""
        raise NotImplementedError
