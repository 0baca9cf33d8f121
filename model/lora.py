"""LoRA on linear layers. peft makes and merges the factors; `project` applies them in one pass."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

ADAPTER = "default"  # peft's name for a layer's only adapter


def add_lora(tower: nn.Module, layers: Sequence[str], rank: int, alpha: float) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # slow to import, and plain CLIP needs none

    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(layers)), tower)  # pyright: ignore[reportArgumentType]


def merge_lora(model: nn.Module) -> None:
    """Fold every pair of factors into its layer's weight, for good."""
    for name, layer in list(model.named_modules()):
        if hasattr(layer, "lora_A"):
            adapted: Any = layer
            adapted.merge()
            model.set_submodule(name, adapted.get_base_layer())


def project(layer: Any, x: Tensor) -> Tensor:
    """`layer(x)`. peft's own forward would widen `x` to its factors' fp32, and add their term in three passes."""
    rows = x.flatten(0, -2)
    y = F.linear(rows, layer.weight, layer.bias)
    if hasattr(layer, "lora_A"):
        a, b = layer.lora_A[ADAPTER].weight, layer.lora_B[ADAPTER].weight * layer.scaling[ADAPTER]
        y = y.addmm_(rows @ a.T.to(x.dtype), b.T.to(x.dtype))
    return y.unflatten(0, x.shape[:-1])
