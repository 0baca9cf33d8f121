"""An adapter's LoRA factors in peft's own format, over open_clip's model."""

import re
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from ..common.errors import UserError
from ..model.adapter import Adapter
from ..model.encoders.backbone import load_backbone
from ..model.encoders.lora import ADAPTER
from ..model.merge import stock_name


def as_peft_model(adapter: Adapter, name: Path | str) -> Any:
    spec, tensors = adapter.spec, adapter.plain_tensors()
    if spec.finetune or spec.base or not spec.lora_rank:
        raise UserError(
            f"{name} is not LoRA on open_clip's own weights, so peft cannot hold it. Use --format open-clip."
        )
    clip, factors = load_backbone(spec.backbone), {}
    for key in tensors:
        if found := re.fullmatch(r"((image|text)\.blocks\.(\d+)\.(\w+))\.(?:[qkv]\.)?lora_A\.weight", key):
            weight = stock_name(clip, found[2], found[3], found[4], "weight")
            factors[weight] = _factors(
                {k: torch.tensor(x) for k, x in tensors.items() if k.startswith(f"{found[1]}.")}, found[1]
            )
    # open_clip's attention holds its packed projection as a bare tensor, which peft calls a target parameter.
    ranks = {weight: len(a) for weight, (a, _) in factors.items()}
    config = LoraConfig(
        r=spec.lora_rank,
        lora_alpha=spec.lora_alpha,  # pyright: ignore[reportArgumentType]
        target_modules=[],
        target_parameters=list(factors),
        rank_pattern={weight: rank for weight, rank in ranks.items() if rank != spec.lora_rank},
        base_model_name_or_path=spec.backbone,
    )
    model: Any = get_peft_model(clip, config)  # pyright: ignore[reportArgumentType]
    layers = {
        name.replace(".base_layer", ""): layer for name, layer in clip.named_modules() if hasattr(layer, "lora_A")
    }
    with torch.no_grad():
        for weight, (a, b) in factors.items():
            layer: Any = layers[weight.rpartition(".")[0]]
            layer.lora_A[ADAPTER].weight.copy_(a)
            layer.lora_B[ADAPTER].weight.copy_(b * spec.lora_alpha / spec.lora_rank / layer.scaling[ADAPTER])
    return model


def _factors(tensors: dict[str, torch.Tensor], layer: str) -> tuple[torch.Tensor, torch.Tensor]:
    """A and B of one layer. Factors of their own for q, k and v become one pair of a higher rank."""
    if f"{layer}.lora_A.weight" in tensors:
        return tensors[f"{layer}.lora_A.weight"], tensors[f"{layer}.lora_B.weight"]
    width = next(x for key, x in tensors.items() if "lora_B" in key).shape[0]
    a = [tensors.get(f"{layer}.{part}.lora_A.weight", torch.zeros(0, width)) for part in "qkv"]
    b = [tensors.get(f"{layer}.{part}.lora_B.weight", torch.zeros(width, 0)) for part in "qkv"]
    return torch.cat(a), torch.block_diag(*b)
