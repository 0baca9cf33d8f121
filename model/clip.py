"""CLIP for video, with whichever of ITA's and SRL-CLIP's additions its spec asks for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..common.backbones import backbone_config, resolve_backbone, wanted_picture
from ..common.errors import UserError
from ..video.picture import Picture
from .contextualizer import Contextualizer
from .device import has_onednn_kernels
from .encoders.attention import GroupedAttention
from .encoders.choice import choose_towers
from .encoders.fast import CLIPTextTower, PatchTower
from .encoders.int8 import quantise
from .encoders.lora import stored_name
from .encoders.siglip import SigLIPTextTower
from .encoders.tokens import load_tokenizer
from .merge import BASE, backbone_under
from .method import through_frames, through_queries
from .own_method import PREFIX, new_method
from .runtime import Runtime
from .spec import ModelSpec
from .tensors import Tensors

EXAMPLE_TEXT = "A woman in a red coat walks her two dogs through the park, and stops to talk with a friend."


class VideoCLIP(nn.Module):
    """Built in fp32 on the CPU; `place` then readies it for a device."""

    runtime: Runtime
    precision: str

    def __init__(self, spec: ModelSpec, tensors: Tensors | None = None) -> None:
        """`tensors` holds those of the spec's base, if it has one."""
        super().__init__()
        self.spec = replace(spec, backbone=resolve_backbone(spec.backbone))
        clip, self.weights = backbone_under(spec, tensors or {})
        self.logit_scale: float = clip.logit_scale.exp().item()
        self.image, self.text = choose_towers(clip, backbone_config(self.spec.backbone))
        self.width, self.max_tokens = self.image.width, min(spec.max_tokens, self.text.context)
        self.picture = Picture(*wanted_picture(self.spec.backbone))
        self.requires_grad_(False)

        if spec.lora_rank and not spec.finetune:
            for tower in sorted(set(spec.lora_towers)):
                getattr(self, tower).add_lora(spec.lora_layers, spec.lora_rank, spec.lora_alpha)
        if spec.finetune or spec.frame_embedding or spec.groups:
            self._change_image_blocks()
        self.global_attention = None
        if spec.global_attention:
            self.global_attention = nn.MultiheadAttention(self.width, spec.global_attention_heads, batch_first=True)
            if spec.global_attention_start == "zero":
                nn.init.zeros_(self.global_attention.out_proj.weight)
        self.contextualizer = None
        if spec.contextualizer:
            self.contextualizer = Contextualizer(self.width, spec.contextualizer, spec.event_frames)
        self.method = new_method(spec)

    def _change_image_blocks(self) -> None:
        spec, tower = self.spec, self.image
        if not isinstance(tower, PatchTower):
            raise UserError(
                f"groups, frame_embedding and finetune need a CLIP or SigLIP ViT, which {spec.backbone} is not. "
                "Leave them out: LoRA and global attention train on it."
            )
        blocks: Any = tower.blocks
        if spec.finetune:
            blocks.requires_grad_(True)
        if spec.frame_embedding:
            tower.frame_embedding = nn.Parameter(torch.zeros(spec.frames or 0, tower.positions.shape[1]))
        if len(spec.groups) > len(blocks):
            raise UserError(f"groups has {len(spec.groups)} sizes, and {spec.backbone} only {len(blocks)} blocks.")
        for number, size in enumerate(spec.groups):
            if size > 1:
                shift = size // 2 if spec.grouping == "overlapping" and number % 2 else 0
                bias_start = spec.relative_bias_start if spec.relative_bias else None
                attention = GroupedAttention(spec.frames or 0, size, shift, spec.grouping == "sliding", bias_start)
                blocks[number - len(spec.groups)].grouped = attention

    @property
    def relates_frames(self) -> bool:
        """Whether a frame's embedding depends on the others of its clip."""
        spec, own = self.spec, self.method is not None and self.method.overrides("embed_frames")
        return bool(spec.frame_embedding or spec.groups or spec.global_attention or own)

    def place(self, runtime: Runtime, lazy_words: bool = False) -> Self:
        runtime.place(self, lazy_words)
        self.runtime, self.precision = runtime, runtime.precision
        return self

    def in_int8(self) -> Self:
        """For search alone, once placed. Others' towers, and devices without the kernels, stay as they are."""
        if self.runtime.device.type != "cpu" or not has_onednn_kernels():
            return self
        image, text = getattr(self, "image", None), getattr(self, "text", None)
        if isinstance(image, PatchTower):
            quantise(image.blocks, lambda: image(_example_clip(self.spec.frames or 2)))
            self.precision = "int8"
        if isinstance(text, CLIPTextTower | SigLIPTextTower):
            quantise(text.blocks, lambda: text(self.tokenize([EXAMPLE_TEXT])[0]))
        return self

    def trained(self) -> dict[str, Tensor]:
        """The tensors of the adapter, by their names in its file."""
        own: dict[str, Tensor] = {stored_name(name): p for name, p in self.named_parameters() if p.requires_grad}
        return own | ({} if self.method is None else self.method.state_dict(prefix=PREFIX, keep_vars=True))

    @torch.no_grad()
    def load(self, tensors: Tensors) -> None:
        trained, own = self.trained(), {name: x for name, x in tensors.items() if not name.startswith(BASE)}
        shapes = [{name: tuple(x.shape) for name, x in each.items()} for each in (trained, own)]
        if misfits := shapes[0].items() ^ shapes[1].items():
            way = "Restore its method's code" if min(misfits)[0].startswith(PREFIX) else "Check --backbone"
            raise UserError(f"This adapter does not fit {self.spec.backbone}, at {min(misfits)[0]}. {way}.")
        for name, tensor in trained.items():
            tensor.copy_(torch.tensor(own[name]))

    def tokenize(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Token ids as the text tower takes them, and how many texts had to be cut. The end token always survives."""
        rows, cut = load_tokenizer(self.spec.backbone)(texts, self.max_tokens)
        return self._padded(rows), cut

    def token_features(self, texts: Sequence[str]) -> list[Tensor]:
        """[L,width of the text tower] for each text, without padding."""
        rows, _ = load_tokenizer(self.spec.backbone)(texts, self.max_tokens)
        return [states[: len(row)] for row, states in zip(rows, self.text.token_states(self._padded(rows)))]

    def _padded(self, rows: list[list[int]]) -> list[list[int]]:
        pad = load_tokenizer(self.spec.backbone).pad
        return [row + [pad] * (self.text.context - len(row)) for row in rows] if self.text.padded else rows

    def encode_text(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        """-> [Q,D], of unit length"""
        return through_queries(self.method, self.text_features(tokens))

    def encode_frames(self, frames: Tensor | np.ndarray, lengths: np.ndarray | None = None) -> Tensor:
        """uint8 RGB [C,T,height,width,3] -> [C,T,D], not yet of unit length"""
        return through_frames(self.method, self.frame_features(frames), lengths)

    def text_features(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        """As `encode_text`, before a user's method."""
        return F.normalize(self.text(tokens), dim=-1)

    def frame_features(self, frames: Tensor | np.ndarray) -> Tensor:
        """As `encode_frames`, before a user's method."""
        x = self.runtime.run_tower(self.image, torch.as_tensor(frames))
        if self.global_attention is not None:
            x = x + self.global_attention(x, x, x, need_weights=False)[0]
        return x


def _example_clip(frames: int) -> Tensor:
    """uint8 [1,T,224,224,3]: patches of colour in many sizes, as photographs have."""
    random = torch.Generator().manual_seed(0)
    noise = (torch.randn(frames, 3, side, side, generator=random) / side**0.4 for side in (2, 4, 7, 16, 56))
    pictures = torch.stack([F.interpolate(each, 224) for each in noise]).sum(0)
    return (128 + 60 * pictures).clamp(0, 255).byte().permute(0, 2, 3, 1)[None]
