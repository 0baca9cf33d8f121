"""Our blocks' matrix products in 8-bit integers, through oneDNN. They take half the time, and change a cosine by 0.004.

A few large activations would leave no steps for the others. After a norm they keep to a few channels, whose size is
moved into the weights, as in SmoothQuant. Elsewhere they keep to a few tokens, so each token has its own scale.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ..device import has_avx512, on_each_core
from .block import Norm
from .lora import merged

MIDDLE, TOP = 128, 255
# An activation's outputs are never below this, so it needs few steps under zero.
FLOOR, STEPS_BELOW_ZERO = -0.28, 16
TINY = 1e-6


def _weight_steps(weight: Tensor) -> Tensor:
    """Of each output. Without VNNI, oneDNN adds two neighbouring products in 16 bits, so their sum must fit as well."""
    largest = torch.maximum(weight.amax(1), -weight.amin(1))
    if not has_avx512("vnni"):
        largest = torch.maximum(largest, (weight[:, ::2] + weight[:, 1::2]).abs_().amax(1))
    return largest.clamp(min=TINY) / (MIDDLE - 1)


class Int8Linear(nn.Module):
    """Its whole input has one scale, which lets oneDNN apply the bias and the activation in the same pass."""

    def __init__(self, weight: Tensor, bias: Tensor, activation: str = "none") -> None:
        super().__init__()
        self.steps = _weight_steps(weight)
        self.packed = torch.ops.onednn.qlinear_prepack((weight / self.steps[:, None]).round_().to(torch.int8), None)
        self.bias, self.zeros, self.activation = bias, torch.zeros(len(weight), dtype=torch.long), activation

    def forward(self, x: Tensor) -> Tensor:
        least, most = x.aminmax()
        step = max(-least.item(), most.item(), TINY) / (MIDDLE - 2)
        return self.product(x * (1 / step), step, MIDDLE, self.bias)

    def product(self, counts: Tensor, step: float, zero: int, bias: Tensor | None) -> Tensor:
        """`counts` of `step`, which are used up. Floats become bytes five times as fast by way of 16-bit integers."""
        codes = counts.round_().to(torch.int16).to(torch.uint8).add_(zero)
        after = (self.activation, [], "tanh" if self.activation == "gelu" else "")
        return torch.ops.onednn.qlinear_pointwise(
            codes, step, zero, self.packed, self.steps, self.zeros, bias, 1.0, 0, counts.dtype, *after
        )


class TokenwiseInt8Linear(Int8Linear):
    def __init__(self, weight: Tensor, bias: Tensor, after_activation: bool = False) -> None:
        super().__init__(weight, bias)
        self.after_activation = after_activation

    def forward(self, x: Tensor) -> Tensor:
        # Two steps are spare, as bf16 rounds the scale.
        if self.after_activation:
            zero, steps = STEPS_BELOW_ZERO, _largest(x) / (TOP - STEPS_BELOW_ZERO - 2)
            steps = steps.clamp_(min=-FLOOR / zero)
        else:
            zero, steps = MIDDLE, (_largest(x.abs()) / (MIDDLE - 3)).clamp_(min=TINY)
        return self.product(x.div_(steps), 1.0, zero, None).mul_(steps).add_(self.bias.to(x.dtype))


def _largest(x: Tensor) -> Tensor:
    """Of each token, if that is positive. Such floats sort as their bits do, which are compared four times as fast."""
    return x.view(torch.int32 if x.dtype == torch.float32 else torch.int16).amax(-1, keepdim=True).view(x.dtype)


@torch.no_grad()
def quantise(blocks: Any, run_example: Callable[[], object]) -> None:
    """Which channels are large is the model's trait, so any example shows it. Nothing is clipped by what it shows."""
    sizes: dict[Norm, Tensor] = {}

    def note(norm: Norm, _: Any, output: Tensor) -> None:
        sizes[norm] = output.float().abs().flatten(0, -2).amax(0)

    with ExitStack() as hooks:
        for norm in (norm for block in blocks for norm in (block.norm1, block.norm2)):
            hooks.enter_context(norm.register_forward_hook(note))
        run_example()
    on_each_core(lambda block: _quantise_block(block, sizes[block.norm1], sizes[block.norm2]), blocks)


def _quantise_block(block: Any, before_attention: Tensor, before_mlp: Tensor) -> None:
    parts = block.qkv.values() if isinstance(block.qkv, nn.ModuleDict) else [block.qkv]
    weight, bias = (torch.cat(each) for each in zip(*map(merged, parts)))
    block.qkv = Int8Linear(_smoothed(weight, block.norm1, before_attention), bias)
    block.out = TokenwiseInt8Linear(*merged(block.out))
    weight, bias = merged(block.up)
    weight = _smoothed(weight.mul_(block.slope), block.norm2, before_mlp)
    block.up = Int8Linear(weight, bias * block.slope, "gelu" if block.slope == 1 else "swish")
    weight, bias = merged(block.down)
    block.down = TokenwiseInt8Linear(weight.div_(block.slope), bias, after_activation=True)
    block.slope, block.activation = 1.0, nn.Identity()


def _smoothed(weight: Tensor, norm: Norm, sizes: Tensor) -> Tensor:
    """The weight, with half of each channel's size taken over from the norm before it."""
    shares = (sizes.clamp(min=1e-3) / weight.square().sum(0).sqrt().clamp(min=TINY)).sqrt()
    for parameter in (norm.weight, norm.bias):
        parameter.data = parameter.data.float() / shares
    return weight.mul_(shares)
