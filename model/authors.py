"""Read the tensors of ITA's authors' checkpoints as an adapter of ours."""

import re

from .adapter import Tensors

RENAMES = {
    r"clip\.visual\.transformer\.resblocks\.(\d+)\.attn\.(lora_[AB])": r"image.blocks.\1.qkv.\2.weight",
    r"clip\.transformer\.resblocks\.(\d+)\.attn\.(lora_[AB])": r"text.blocks.\1.qkv.\2.weight",
    r"clip\.visual\.transformer\.resblocks\.(\d+)\.relative_temporal_bias": r"image.blocks.\1.grouped.relative_bias",
    r"clip\.visual\.frame_embedding": "image.frame_embedding",
    r"top1_frame_attention\.(.+)": r"global_attention.\1",
}


def rename_tensors(theirs: Tensors) -> Tensors:
    """Keep the trained tensors, under our names."""
    ours = {}
    for name, tensor in theirs.items():
        for pattern, replacement in RENAMES.items():
            if found := re.fullmatch(pattern, name.removeprefix("module.")):
                ours[found.expand(replacement)] = tensor.squeeze(1) if tensor.ndim == 3 else tensor
    return ours
