"""What the rest of prvr asks of an encoder: a tower for frames, and one for text."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from .lora import add_lora


class Tower(nn.Module):
    blocks: Any  # in those that are made of our `Block`s, which can take all that a spec asks for

    def add_lora(self, layers: Sequence[str], rank: int, alpha: float) -> None:
        add_lora(self, layers, rank, alpha)


class ImageTower(Tower):
    """`forward` takes uint8 RGB [C,T,height,width,3], of any size, and gives [C,T,D]."""

    size: tuple[int, int]  # of the pictures that it works on
    width: int
    values: int  # that a frame has between two blocks, for planning memory
    depth: int

    def resized(self, pixels: Tensor) -> Tensor:
        """[N,height,width,3], at the tower's own size."""
        if pixels.shape[1:3] == self.size:
            return pixels
        resized = F.interpolate(pixels.permute(0, 3, 1, 2).float(), self.size, mode="bicubic", antialias=True)
        return resized.clamp(0, 255).permute(0, 2, 3, 1)


class TextTower(Tower):
    """`forward` takes each text's token ids, and gives [Q,D]."""

    context: int  # the most tokens that it reads
    padded: bool  # whether it takes every text padded to that

    def token_states(self, queries: Sequence[Sequence[int]]) -> Sequence[Tensor]:
        """For each text, its tokens' last hidden states [L,width], before they are pooled or projected."""
        raise NotImplementedError
