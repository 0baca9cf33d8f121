"""Any open_clip model, through its own modules. Its weights stay in fp32, and autocast lowers the precision."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ...common.errors import UserError
from .towers import ImageTower, TextTower, Tower

# How open_clip, timm and transformers name the weights of our layers.
PACKED = r"in_proj_weight|qkv\.weight"
WEIGHTS = {
    **{
        part: rf"({part}_proj|{word}|{part})\.weight" for part, word in {"q": "query", "k": "key", "v": "value"}.items()
    },
    "out": r"(out_proj|(attn|token_mixer)\.proj|attention\.output\.dense)\.weight",
    "up": r"(c_fc|fc1|fc1_g|fc1_x|w0|w1|intermediate\.dense)\.weight",
    "down": r"(c_proj|fc2|w2|\d\.output\.dense)\.weight",
}
POOLING = re.compile("pool|head|decoder")  # not of the tower's blocks
WHOLE = "whole"
BLOCK_VALUES = 256 * 1024  # a generous guess at a block's input, for a picture of 224 x 224


class StockTower(Tower):
    precision = torch.float32

    def autocast(self) -> torch.autocast:
        device = next(self.parameters()).device.type
        return torch.autocast(device, self.precision, enabled=self.precision != torch.float32)

    def add_lora(self, layers: Sequence[str], rank: int, alpha: float) -> None:
        """Into the weights themselves, as some of these models never call the layer that holds one."""
        thirds = [part for part in "qkv" if part in layers]
        wanted = [WEIGHTS[layer] for layer in WEIGHTS if layer in layers or ("qkv" in layers and layer in "qkv")]
        weights = {name: p for name, p in self.named_parameters() if p.ndim == 2 and not POOLING.search(name)}
        if not any(_is(f"{PACKED}|{WEIGHTS['q']}", name) for name in weights):
            raise UserError(
                'This backbone\'s image tower has no attention for LoRA to adapt. Set lora_towers = ["text"].'
            )
        for name, weight in weights.items():
            parts = (
                (thirds or [WHOLE] * ("qkv" in layers))
                if _is(PACKED, name)
                else [WHOLE] * any(_is(each, name) for each in wanted)
            )
            if parts:
                module, _, attribute = name.rpartition(".")
                parametrize.register_parametrization(
                    self.get_submodule(module), attribute, LoRA(weight, parts, rank, alpha)
                )


def _is(pattern: str, name: str) -> bool:
    return bool(re.search(rf"\.({pattern})$", name))


class LoRA(nn.ModuleDict):
    """A pair of factors for a whole weight, or for any of the q, k and v that are packed in it."""

    def __init__(self, weight: Tensor, parts: list[str], rank: int, alpha: float) -> None:
        super().__init__()
        self.scale, rows = alpha / rank, len(weight) // (1 if parts == [WHOLE] else 3)
        for part in parts:
            a, b = nn.Linear(weight.shape[1], rank, bias=False), nn.Linear(rank, rows, bias=False)
            nn.init.zeros_(b.weight)
            self[part] = nn.ModuleDict({"lora_A": a, "lora_B": b})

    def forward(self, weight: Tensor) -> Tensor:
        pairs: Any = self
        updates = {part: pair["lora_B"].weight @ pair["lora_A"].weight for part, pair in pairs.items()}
        nothing = torch.zeros_like(next(iter(updates.values())))
        update = updates[WHOLE] if WHOLE in updates else torch.cat([updates.get(part, nothing) for part in "qkv"])
        return weight + self.scale * update


class StockImageTower(StockTower, ImageTower):
    def __init__(self, clip: Any, width: int) -> None:
        super().__init__()
        self.visual, self.width, config = clip.visual, width, clip.visual.preprocess_cfg
        side = config["size"]
        self.size = (side, side) if isinstance(side, int) else tuple(side)
        self.mean, self.std = (nn.Parameter(255 * torch.tensor(config[name])) for name in ("mean", "std"))
        self.values = BLOCK_VALUES * self.size[0] * self.size[1] // 224**2
        self.depth = max(12, sum(isinstance(module, nn.LayerNorm) for module in self.modules()) // 2)

    def forward(self, frames: Tensor) -> Tensor:
        pixels = ((self.resized(frames.flatten(0, 1)) - self.mean) / self.std).permute(0, 3, 1, 2)
        with self.autocast():
            output = self.visual(pixels)
        return (output[0] if isinstance(output, tuple) else output).float().unflatten(0, frames.shape[:2])


class StockTextTower(StockTower, TextTower):
    padded = True

    def __init__(self, clip: Any) -> None:
        super().__init__()
        del clip.visual
        self.clip, self.context = clip, clip.context_length

    def forward(self, queries: Sequence[Sequence[int]]) -> Tensor:
        tokens = torch.tensor(queries).to(self.clip.logit_scale.device, non_blocking=True)
        with self.autocast():
            return self.clip.encode_text(tokens).float()

    def token_states(self, queries: Sequence[Sequence[int]]) -> list[Tensor]:
        """open_clip's text towers have no one call for these, but each has a `transformer` or its blocks."""
        text, outputs = getattr(self.clip, "text", self.clip), []
        last = text.transformer if hasattr(text, "transformer") else text.resblocks[-1]
        with last.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
            self(queries)
        states = getattr(outputs[0], "last_hidden_state", outputs[0]).float()
        return list(getattr(text, "ln_final", nn.Identity())(states))
