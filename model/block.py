"""One transformer block over open_clip's weights, for both towers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import GroupedAttention, attend
from .lora import project

QUICK_GELU_SLOPE = 1.702


def linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.detach().contiguous())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach())
    return layer


class Block(nn.Module):
    def __init__(self, source: Any) -> None:
        super().__init__()
        attention, mlp = source.attn, source.mlp
        self.heads: int = attention.num_heads
        self.norm1, self.norm2 = plain_norm(source.ln_1), plain_norm(source.ln_2)
        self.qkv = linear(attention.in_proj_weight, attention.in_proj_bias)
        self.out = linear(attention.out_proj.weight, attention.out_proj.bias)
        self.grouped: GroupedAttention | None = None
        # QuickGELU(x) is silu(1.702 x) / 1.702. With the constants in the weights it is one kernel, not three.
        slope = 1.0 if isinstance(mlp.gelu, nn.GELU) else QUICK_GELU_SLOPE
        self.activation = F.gelu if isinstance(mlp.gelu, nn.GELU) else F.silu
        with torch.no_grad():
            self.up = linear(mlp.c_fc.weight.mul_(slope), mlp.c_fc.bias.mul_(slope))
            self.down = linear(mlp.c_proj.weight.div_(slope), mlp.c_proj.bias)

    def forward(self, x: Tensor, bias: Tensor | None = None, class_only: bool = False) -> Tensor:
        """[N,L,D] -> [N,L,D], or [N,1,D] where only the class token's output is needed."""
        q, k, v = project(self.qkv, self.norm1(x)).unflatten(-1, (3, self.heads, -1)).unbind(2)
        if class_only:
            x, q = x[:, :1], q[:, :1]
        attended = attend(q, k, v, bias) if self.grouped is None else self.grouped(q, k, v)
        x = x + project(self.out, attended.flatten(2))
        return x + project(self.down, self.activation(project(self.up, self.norm2(x))))


def plain_norm(source: nn.LayerNorm) -> nn.LayerNorm:
    norm = nn.LayerNorm(source.normalized_shape[0], source.eps)
    norm.load_state_dict(source.state_dict())
    return norm
