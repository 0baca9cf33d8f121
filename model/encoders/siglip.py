"""SigLIP's and SigLIP 2's towers, rebuilt from our block."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .block import Block, Norm, linear
from .fast import Head, PatchTower
from .towers import TextTower


class SigLIPImageTower(PatchTower):
    """It has no class token. A learnt query pools the patches."""

    def __init__(self, visual: Any) -> None:
        trunk = visual.trunk
        super().__init__(visual, trunk.patch_embed.proj, trunk.pos_embed[0], list(map(Block.of_timm, trunk.blocks)))
        self.last_norm, self.pool, self.width = Norm(trunk.norm), trunk.attn_pool, trunk.embed_dim

    def forward(self, frames: Tensor) -> Tensor:
        x = self.embed(frames)
        for block in self.blocks:
            x = block(x)
        return self.pool(self.last_norm(x)).float().unflatten(0, frames.shape[:2])


class SigLIPTextTower(TextTower):
    """Every token sees all others, padding too, and the last one's output is the text's."""

    padded = True

    def __init__(self, text: Any) -> None:
        super().__init__()
        self.words, self.positions = text.token_embedding, text.positional_embedding
        self.blocks = nn.ModuleList(map(Block.of_open_clip, text.transformer.resblocks))
        self.head = Head(text.ln_final, linear(text.text_projection.weight, text.text_projection.bias))
        self.context = len(self.positions)

    def forward(self, queries: Sequence[Sequence[int]]) -> Tensor:
        x = self._embedded(queries).roll(1, 1)  # a block can work out its first token alone
        for block in self.blocks:
            x = block(x, class_only=block is self.blocks[-1])
        return self.head(x[:, 0])

    def token_states(self, queries: Sequence[Sequence[int]]) -> list[Tensor]:
        x = self._embedded(queries)
        for block in self.blocks:
            x = block(x)
        return list(self.head.norm(x.float()))

    def _embedded(self, queries: Sequence[Sequence[int]]) -> Tensor:
        words = self.words(torch.tensor(queries).to(self.words.weight.device, non_blocking=True))
        return words.to(self.positions, non_blocking=True) + self.positions
