"""One transformer block over open_clip's weights, for both towers."""

from collections.abc import Sequence
from typing import Any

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
    def __init__(
        self, heads: int, norms: Sequence[Any], qkv: nn.Linear, layers: Sequence[Any], activation: nn.Module
    ) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = map(Norm, norms)
        self.qkv: Any = qkv
        self.out, self.up, self.down = (linear(layer.weight, layer.bias) for layer in layers)
        self.grouped: GroupedAttention | None = None
        # QuickGELU(x) is silu(1.702 x) / 1.702. With the constants moved next door it is one kernel, not three.
        quick = type(activation).__name__ == "QuickGELU"
        self.slope, self.activation = (QUICK_GELU_SLOPE, F.silu) if quick else (1.0, activation)

    @staticmethod
    def of_open_clip(source: Any) -> Block:
        attention, mlp = source.attn, source.mlp
        qkv, layers = (
            linear(attention.in_proj_weight, attention.in_proj_bias),
            (attention.out_proj, mlp.c_fc, mlp.c_proj),
        )
        return Block(attention.num_heads, (source.ln_1, source.ln_2), qkv, layers, mlp.gelu)

    @staticmethod
    def of_timm(source: Any) -> Block:
        attention, mlp = source.attn, source.mlp
        layers = attention.proj, mlp.fc1, mlp.fc2
        return Block(attention.num_heads, (source.norm1, source.norm2), attention.qkv, layers, mlp.act)

    def forward(self, x: Tensor, bias: Tensor | None = None, class_only: bool = False) -> Tensor:
        """[N,L,D] -> [N,L,D], or [N,1,D] where only the class token's output is needed."""
        q, k, v = self._queries_keys_values(self.norm1(x))
        if class_only:
            x, q = x[:, :1], q[:, :1]
        attended = attend(q, k, v, bias) if self.grouped is None else self.grouped(q, k, v)
        x = x + project(self.out, attended.flatten(2))
        hidden = self.activation(project(self.up, self.norm2(x), self.slope, self.slope))
        return x.add(project(self.down, hidden, bias_scale=self.slope), alpha=1 / self.slope)

    def split_qkv(self) -> None:
        """Make three layers of the packed one, for LoRA factors of their own."""
        self.qkv = nn.ModuleDict(dict(zip("qkv", map(linear, self.qkv.weight.chunk(3), self.qkv.bias.chunk(3)))))
        self.qkv.requires_grad_(False)

    def _queries_keys_values(self, x: Tensor) -> Sequence[Tensor]:
        if isinstance(self.qkv, nn.ModuleDict):
            return [project(layer, x).unflatten(-1, (self.heads, -1)) for layer in self.qkv.values()]
        return project(self.qkv, x).unflatten(-1, (3, self.heads, -1)).unbind(2)


class Norm(nn.Module):
    """Layer normalisation in its input's precision, also where its weights are trained and so in fp32."""

    def __init__(self, source: nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = source.weight, source.bias, source.eps

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.weight.to(x.dtype), self.bias.to(x.dtype), self.eps)
