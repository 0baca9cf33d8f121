"""Fold an adapter into open_clip's own weights: to export it, or to train another on top."""

import re
from collections import defaultdict
from typing import Any

import torch
from open_clip.model import CLIP
from torch import Tensor

from ..common.errors import UserError
from .encoders.backbone import load_backbone, weights_fingerprint
from .spec import ModelSpec
from .tensors import Tensors

BASE = "base."  # before the names of the tensors that an adapter sits on
# What open_clip and timm call the layers of our blocks.
OPEN_CLIP = {"qkv": "attn.in_proj_", "out": "attn.out_proj.", "up": "mlp.c_fc.", "down": "mlp.c_proj."}
OPEN_CLIP |= {"norm1": "ln_1.", "norm2": "ln_2."}
TIMM = {
    "qkv": "attn.qkv.",
    "out": "attn.proj.",
    "up": "mlp.fc1.",
    "down": "mlp.fc2.",
    "norm1": "norm1.",
    "norm2": "norm2.",
}
OURS = re.compile(r"(image|text)\.blocks\.(\d+)\.(\w+)\.(?:([qkv])\.)?(lora_A\.)?(weight|bias)")
STOCK = re.compile(r"(?:image|text\.clip)\.(.+)\.([qkv]|whole)\.lora_A\.weight")


def backbone_under(spec: ModelSpec, tensors: Tensors) -> tuple[CLIP, str]:
    """The open_clip model that this adapter adapts, and the fingerprint of the weights that that began from."""
    if spec.base is None:
        clip = load_backbone(spec.backbone)
        return clip, weights_fingerprint(clip)
    under = {name.removeprefix(BASE): tensor for name, tensor in tensors.items() if name.startswith(BASE)}
    return merged_backbone(spec.base, under)


def stock_name(clip: Any, tower: str, block: str, layer: str, kind: str) -> str:
    """What open_clip calls a weight or a bias of one of our blocks."""
    if tower == "image" and hasattr(clip.visual, "trunk"):
        return f"visual.trunk.blocks.{block}.{TIMM[layer]}{kind}"
    home = "visual." if tower == "image" else "text." * hasattr(clip, "text")
    return f"{home}transformer.resblocks.{block}.{OPEN_CLIP[layer]}{kind}"


def lora_factors(clip: Any, tensors: Tensors) -> dict[str, tuple[Tensor, Tensor]]:
    """A and B by open_clip's name for their weight. Pairs of their own for q, k and v become one of a higher rank."""
    pairs: defaultdict[str, dict[str, tuple[Tensor, Tensor]]] = defaultdict(dict)
    for name, a in tensors.items():
        if (found := OURS.fullmatch(name)) and found[5]:
            weight, part = stock_name(clip, found[1], found[2], found[3], "weight"), found[4] or "whole"
        elif found := STOCK.fullmatch(name):
            weight, part = found.groups()
        else:
            continue
        pairs[weight][part] = torch.tensor(a), torch.tensor(tensors[name.replace("lora_A", "lora_B")])

    def joined(parts: dict[str, tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        a, b = next(iter(parts.values()))
        thirds = [parts.get(part, (a[:0], b[:, :0])) for part in "qkv"]
        return parts.get("whole") or (torch.cat([a for a, _ in thirds]), torch.block_diag(*(b for _, b in thirds)))

    return {weight: joined(parts) for weight, parts in pairs.items()}


def is_mergeable(spec: ModelSpec) -> bool:
    return not (spec.method or spec.frame_embedding or spec.global_attention or any(size > 1 for size in spec.groups))


def refuse_unless_mergeable(spec: ModelSpec, name: object) -> None:
    if spec.method:
        raise UserError(f"{name} has the method {spec.method.name}, which plain CLIP weights cannot hold.")
    if not is_mergeable(spec):
        raise UserError(
            f"{name} looks at several frames at once, which plain CLIP weights cannot hold. Use an SRL-CLIP run, or "
            "one trained with groups=[], frame_embedding=false and global_attention=false."
        )


@torch.no_grad()
def merged_backbone(spec: ModelSpec, tensors: Tensors) -> tuple[CLIP, str]:
    """As `backbone_under`, with the adapter itself merged in. A contextualizer is left out."""
    clip, fingerprint = backbone_under(spec, tensors)
    weights = clip.state_dict()
    for name, tensor in tensors.items():
        if (found := OURS.fullmatch(name)) and not found[5]:  # fine-tuned
            weights[stock_name(clip, found[1], found[2], found[3], found[6])].copy_(torch.tensor(tensor))
    for weight, (a, b) in lora_factors(clip, tensors).items():
        weights[weight] += spec.lora_alpha / spec.lora_rank * b @ a
    return clip, fingerprint
