"""Fold an adapter into open_clip's own weights: to export it, or to train another on top."""

import re

import torch
from open_clip.model import CLIP

from ..common.errors import UserError
from .encoders.backbone import load_backbone, weights_fingerprint
from .spec import ModelSpec
from .tensors import Tensors

BASE = "base."  # before the names of the tensors that an adapter sits on
TOWERS = {"image": "visual.transformer", "text": "transformer"}
LAYERS = {"qkv": "attn.in_proj_", "out": "attn.out_proj.", "up": "mlp.c_fc.", "down": "mlp.c_proj."}
LAYERS |= {"norm1": "ln_1.", "norm2": "ln_2."}


def backbone_under(spec: ModelSpec, tensors: Tensors) -> tuple[CLIP, str]:
    """The open_clip model that this adapter adapts, and the fingerprint of the weights that that began from."""
    if spec.base is None:
        clip = load_backbone(spec.backbone)
        return clip, weights_fingerprint(clip)
    under = {name.removeprefix(BASE): tensor for name, tensor in tensors.items() if name.startswith(BASE)}
    return merged_backbone(spec.base, under)


def stock_name(clip: CLIP, tower: str, block: str, layer: str, kind: str) -> str:
    """What open_clip calls a weight or a bias of one of our blocks."""
    return f"{TOWERS[tower]}.resblocks.{block}.{LAYERS[layer]}{kind}"


def refuse_unless_mergeable(spec: ModelSpec, name: object) -> None:
    if spec.method:
        raise UserError(f"{name} has the method {spec.method.name}, which plain CLIP weights cannot hold.")
    if spec.frame_embedding or spec.global_attention or any(size > 1 for size in spec.groups):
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
        found = re.fullmatch(r"(image|text)\.blocks\.(\d+)\.(\w+)\.(?:([qkv])\.)?(lora_B\.)?(weight|bias)", name)
        if not found:
            continue
        tower, block, layer, third, lora, kind = found.groups()
        target = weights[stock_name(clip, tower, block, layer, kind)]
        target = target.chunk(3)["qkv".index(third)] if third else target
        value = torch.tensor(tensor)
        if lora:
            target += spec.lora_alpha / spec.lora_rank * value @ torch.tensor(tensors[name.replace("_B", "_A")])
        else:
            target.copy_(value)
    return clip, fingerprint
