"""An adapter's LoRA factors in peft's own format, over open_clip's model."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from ..common.errors import UserError
from ..model.adapter import Adapter
from ..model.encoders.backbone import load_backbone
from ..model.encoders.lora import ADAPTER
from ..model.merge import lora_factors


def as_peft_model(adapter: Adapter, name: Path | str) -> Any:
    spec, tensors = adapter.spec, adapter.plain_tensors()
    if spec.finetune or spec.base or not spec.lora_rank:
        raise UserError(
            f"{name} is not LoRA on open_clip's own weights, so peft cannot hold it. Use --format open-clip."
        )
    clip = load_backbone(spec.backbone)
    factors = lora_factors(clip, tensors)
    if any(weight.replace("in_proj_weight", "out_proj.weight") in factors.keys() - {weight} for weight in factors):
        raise UserError(
            f"peft cannot wrap both qkv and out in open_clip's attention, as {name} needs. Use --format open-clip."
        )
    # open_clip's attention holds its packed projection as a bare tensor, which peft calls a target parameter.
    ranks = {weight: len(a) for weight, (a, _) in factors.items()}
    config = LoraConfig(
        r=spec.lora_rank,
        lora_alpha=spec.lora_alpha,  # pyright: ignore[reportArgumentType]
        target_modules=[],
        target_parameters=list(factors),
        rank_pattern={weight: rank for weight, rank in ranks.items() if rank != spec.lora_rank},
    )
    model: Any = get_peft_model(clip, config)  # pyright: ignore[reportArgumentType]
    config.base_model_name_or_path = spec.backbone  # only now, as peft clears it for a model that has no name
    layers = {
        name.replace(".base_layer", ""): layer for name, layer in clip.named_modules() if hasattr(layer, "lora_A")
    }
    with torch.no_grad():
        for weight, (a, b) in factors.items():
            layer: Any = layers[weight.rpartition(".")[0]]
            layer.lora_A[ADAPTER].weight.copy_(a)
            layer.lora_B[ADAPTER].weight.copy_(b * spec.lora_alpha / spec.lora_rank / layer.scaling[ADAPTER])
    return model
