"""LoRA on linear layers. peft makes the factors; `project` applies them in one pass."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

ADAPTER = "default"  # peft's name for a layer's only adapter


def add_lora(tower: Any, layers: Sequence[str], rank: int, alpha: float) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # slow to import, and plain CLIP needs none

    if set(layers) & set("qkv"):
        for block in tower.blocks:
            block.split_qkv()
    targets = rf"blocks\..*\.({'|'.join(layers)})"  # SigLIP's pooling has a layer named q too
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets), tower)  # pyright: ignore[reportArgumentType]


def stored_name(name: str) -> str:
    """A trained tensor's name without what peft and torch put into it."""
    return re.sub(r"parametrizations\.(\w+)\.\d+", r"\1", name.replace(f".{ADAPTER}", ""))


def merged(layer: Any) -> tuple[Tensor, Tensor]:
    """Copies of a layer's weight, with its factors' product added, and of its bias, in fp32."""
    weight = layer.weight.to(torch.float32, copy=True)
    if hasattr(layer, "lora_A"):
        weight.addmm_(layer.lora_B[ADAPTER].weight, layer.lora_A[ADAPTER].weight, alpha=layer.scaling[ADAPTER])
    return weight, layer.bias.to(torch.float32, copy=True)


def project(layer: Any, x: Tensor, scale: float = 1.0, bias_scale: float = 1.0) -> Tensor:
    """`layer(x)` with its product and its bias scaled, which costs no pass of its own.

    peft's own forward would widen `x` to its factors' fp32, and add their term in three passes.
    """
    if not hasattr(layer, "weight"):  # in integers, with all of this folded in
        return layer(x)
    rows, bias = x.flatten(0, -2), layer.bias if bias_scale == 1 else layer.bias.float() * bias_scale
    y = torch.addmm(bias.to(x.dtype), rows, layer.weight.to(x.dtype).T, alpha=scale)
    if hasattr(layer, "lora_A"):
        a, b = layer.lora_A[ADAPTER].weight, layer.lora_B[ADAPTER].weight * (layer.scaling[ADAPTER] * scale)
        y = y.addmm_(rows @ a.T.to(x.dtype), b.T.to(x.dtype))
    return y.unflatten(0, x.shape[:-1])
