"""A method of one's own: each frame looks at its neighbours, and a clip's score is a soft maximum of its frames'.

prvr-train --shards shards/demo --recipe examples/neighbours.py:Neighbours --set sharpness=50
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from prvr.train import Method


class Neighbours(Method):
    @dataclass(frozen=True)
    class Settings:
        sharpness: float = 100.0  # the higher, the nearer to the best frame alone

    defaults: ClassVar = {"lr": 1e-3}

    def __init__(self, settings: Settings, width: int, frames: int) -> None:
        super().__init__(settings, width, frames)
        self.mix = nn.Conv1d(width, width, 3, padding=1, groups=width, bias=False)
        nn.init.zeros_(self.mix.weight)  # so that it starts by changing nothing

    def embed_frames(self, frames: Tensor) -> Tensor:
        return frames + self.mix(frames.mT).mT

    def score(self, queries: Tensor, frames: Tensor) -> Tensor:
        cosines = torch.einsum("qd,ctd->qct", queries, frames)
        return (self.settings.sharpness * cosines).logsumexp(-1) / self.settings.sharpness
