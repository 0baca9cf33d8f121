"""LoRA on linear layers. peft makes the factors; `project` applies them in one pass."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional as F

ADAPTER = "default"  # peft's name for a layer's only adapter


def add_lora(tower: Any, layers: Sequence[str], rank: int, alpha: float) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # slow to import, and plain CLIP needs none

    if set(layers) & set("qkv"):
        for block in tower.blocks:
            block.split_qkv()
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(layers)), tower)  # pyright: ignore[reportArgumentType]


def project(layer: Any, x: Tensor) -> Tensor:
    """`layer(x)`. peft's own forward would widen `x` to its factors' fp32, and add their term in three passes."""
    rows = x.flatten(0, -2)
    y = F.linear(rows, layer.weight.to(x.dtype), layer.bias.to(x.dtype))
    if hasattr(layer, "lora_A"):
        a, b = layer.lora_A[ADAPTER].weight, layer.lora_B[ADAPTER].weight * layer.scaling[ADAPTER]
        y = y.addmm_(rows @ a.T.to(x.dtype), b.T.to(x.dtype))
    return y.unflatten(0, x.shape[:-1])
