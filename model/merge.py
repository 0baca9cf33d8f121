"""Fold an adapter into open_clip's own weights: to export it, or to train another on top."""

import re

import torch
from open_clip.model import CLIP
from torch import nn

from ..common.errors import UserError
from .adapter import Tensors
from .backbone import load_backbone, weights_fingerprint
from .block import QUICK_GELU_SLOPE
from .spec import ModelSpec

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


def refuse_unless_mergeable(spec: ModelSpec, name: object) -> None:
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
    slope = 1.0 if any(isinstance(module, nn.GELU) for module in clip.modules()) else QUICK_GELU_SLOPE
    for name, tensor in tensors.items():
        found = re.fullmatch(r"(image|text)\.blocks\.(\d+)\.(\w+)\.(?:([qkv])\.)?(lora_B\.)?(weight|bias)", name)
        if not found:
            continue
        tower, block, layer, third, lora, kind = found.groups()
        target = weights[f"{TOWERS[tower]}.resblocks.{block}.{LAYERS[layer]}{kind}"]
        target = target.chunk(3)["qkv".index(third)] if third else target
        unfolded = {("up", "weight"): 1 / slope, ("up", "bias"): 1 / slope, ("down", "weight"): slope}  # see Block
        value = torch.tensor(tensor) * unfolded.get((layer, kind), 1.0)
        if lora:
            target += spec.lora_alpha / spec.lora_rank * value @ torch.tensor(tensors[name.replace("_B", "_A")])
        else:
            target.copy_(value)
    return clip, fingerprint
