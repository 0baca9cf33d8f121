"""CLIP's image and text towers, rebuilt from our block."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .block import Block, Norm, linear
from .towers import ImageTower, TextTower

# (pixel - 128) / 64 is exact in 16 bits. The rest of CLIP's normalisation is folded into the weights.
PIXEL_CENTRE, PIXEL_SCALE = 128, 64
ROW_TOKENS = 128


class Head(nn.Module):
    """The last norm and projection. It stays in fp32, which costs nothing for one token a sequence."""

    def __init__(self, norm: nn.LayerNorm, projection: nn.Linear) -> None:
        super().__init__()
        self.norm, self.projection = Norm(norm), projection

    def forward(self, x: Tensor) -> Tensor:
        return self.projection(self.norm(x.float()))


class PatchTower(ImageTower):
    """A ViT up to its last block. `positions` has a row for each patch, after one for a class token if there is any."""

    def __init__(self, visual: Any, patches: nn.Conv2d, positions: Tensor, blocks: list[Block]) -> None:
        super().__init__()
        self.size, self.patch = tuple(visual.image_size), patches.kernel_size[0]
        self.class_tokens = len(positions) - (self.size[0] // self.patch) * (self.size[1] // self.patch)
        mean, std = (255 * torch.tensor(visual.preprocess_cfg[name]) for name in ("mean", "std"))
        weight = patches.weight.detach().permute(0, 2, 3, 1) / std  # [D,y,x,colour]
        self.patches = linear(weight.flatten(1) * PIXEL_SCALE)
        positions, bias = positions.detach().clone(), 0 if patches.bias is None else patches.bias.detach()
        positions[self.class_tokens :] += (weight * (PIXEL_CENTRE - mean)).sum((1, 2, 3)) + bias
        self.positions = nn.Parameter(positions)
        self.frame_embedding: nn.Parameter | None = None
        self.norm: nn.Module = nn.Identity()
        self.blocks = nn.ModuleList(blocks)
        self.values, self.depth = positions.numel(), len(blocks)

    def embed(self, frames: Tensor) -> Tensor:
        pixels, dtype = self.resized(frames.flatten(0, 1)), self.patches.weight.dtype
        patches = pixels.unfold(1, self.patch, self.patch).unfold(2, self.patch, self.patch).movedim(3, -1)
        patches = patches.to(dtype, memory_format=torch.contiguous_format).flatten(3).flatten(1, 2)
        x = F.pad(self.patches((patches - PIXEL_CENTRE) / PIXEL_SCALE), (0, 0, self.class_tokens, 0)) + self.positions
        if self.frame_embedding is not None:
            x = (x.unflatten(0, frames.shape[:2]) + self.frame_embedding[:, None].to(dtype)).flatten(0, 1)
        return self.norm(x)


class CLIPImageTower(PatchTower):
    def __init__(self, visual: Any) -> None:
        positions = visual.positional_embedding.detach().clone()
        positions[0] += visual.class_embedding.detach()
        super().__init__(visual, visual.conv1, positions, list(map(Block.of_open_clip, visual.transformer.resblocks)))
        self.norm, self.head, self.width = (
            Norm(visual.ln_pre),
            Head(visual.ln_post, linear(visual.proj.T)),
            visual.proj.shape[1],
        )

    def forward(self, frames: Tensor) -> Tensor:
        x = self.embed(frames)
        for block in self.blocks:
            x = block(x, class_only=block is self.blocks[-1])
        return self.head(x[:, 0]).unflatten(0, frames.shape[:2])


class CLIPTextTower(TextTower):
    padded = False

    def __init__(self, clip: Any) -> None:
        super().__init__()
        self.words, self.positions = clip.token_embedding, clip.positional_embedding
        self.blocks = nn.ModuleList(map(Block.of_open_clip, clip.transformer.resblocks))
        self.head = Head(clip.ln_final, linear(clip.text_projection.T))
        self.context = len(self.positions)

    def forward(self, queries: Sequence[Sequence[int]]) -> Tensor:
        """Token ids, each list ending in the end token -> [Q,D]"""
        states, ends = self._packed_states(queries)
        return self.head(states[ends])

    def token_states(self, queries: Sequence[Sequence[int]]) -> list[Tensor]:
        states, ends = self._packed_states(queries)
        states = self.head.norm(states.float())
        return [states[end + 1 - len(query) : end + 1] for query, end in zip(queries, ends.tolist())]

    def _packed_states(self, queries: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        device = self.positions.device
        tokens, position, ends = (torch.from_numpy(x).to(device, non_blocking=True) for x in pack_rows(queries))
        x = self.words(tokens).to(self.positions.dtype) + self.positions[position]
        # A token sees those from the start of its own query up to itself.
        place = torch.arange(x.shape[1], device=device)
        visible = (place <= place[:, None]) & (place >= (place - position)[..., None])
        bias = torch.where(visible, 0.0, -torch.inf)[:, None].to(x.dtype)
        for block in self.blocks:
            x = block(x, bias)
        return x.flatten(0, 1), ends


def pack_rows(queries: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lay queries end to end in rows, so that a long one pads no other.

    Returns the tokens [N,L], each one's position in its query [N,L], and each query's last flat index [Q].
    """
    lengths = list(map(len, queries))
    width = max(*lengths, min(ROW_TOKENS, sum(lengths)))
    starts, used = [], 0
    for length in lengths:
        if used % width + length > width:
            used += -used % width
        starts.append(used)
        used += length
    tokens, position = np.zeros((2, used + -used % width), np.int64)
    for query, start in zip(queries, starts):
        tokens[start : start + len(query)] = query
        position[start : start + len(query)] = range(len(query))
    return tokens.reshape(-1, width), position.reshape(-1, width), np.add(starts, lengths) - 1
