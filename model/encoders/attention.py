"""Attention within a sequence, and across groups of consecutive frames.

Shapes: C clips, T frames, N sequences, L tokens, H heads, D width, Q queries, V videos.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    """[N,L,H,D] three times -> [N,L,H,D]. `bias` is added to the logits [N,H,L,L]."""
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    # The memory-efficient kernel saves what its backward pass needs only if q, k or v has a gradient.
    bias_alone = bias is not None and bias.requires_grad and not (q.requires_grad or k.requires_grad or v.requires_grad)
    if (not q.is_cpu or q.dtype == torch.float32) and not bias_alone:
        return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2)
    # On a CPU in half precision the fused kernel is slower than this, fivefold going backward.
    logits = (q.contiguous() * q.shape[-1] ** -0.5) @ k.contiguous().mT
    return ((logits if bias is None else logits + bias).softmax(-1) @ v).transpose(1, 2)


class GroupedAttention(nn.Module):
    """The tokens of `size` consecutive frames attend together, with a learnt bias for each frame offset."""

    def __init__(self, frames: int, size: int, shift: int, sliding: bool, bias_start: float | None) -> None:
        super().__init__()
        self.frames, self.size, self.shift, self.sliding = frames, min(size, frames), shift, sliding
        self.relative_bias = None
        if bias_start is not None:
            self.relative_bias = nn.Parameter(bias_start * (torch.arange(1 - size, size) != 0).float())

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """[C*T,L,H,D] three times -> [C*T,L,H,D]. `q` may have fewer tokens a frame than `k` and `v`."""
        clips = [x.unflatten(0, (-1, self.frames)) for x in (q, k, v)]
        return (self._sliding(clips) if self.sliding else self._side_by_side(clips)).flatten(0, 1)

    def _side_by_side(self, clips: list[Tensor]) -> Tensor:
        """Whole groups, with a shorter one before them if they are shifted, and after if frames are left."""
        head = min(self.shift, self.frames)
        tail = (self.frames - head) % self.size
        if not head and not tail:
            return self._in_groups(clips, self.size)
        runs = zip(*(x.split([head, self.frames - head - tail, tail], 1) for x in clips))
        sizes = (head, self.size, tail)
        return torch.cat([self._in_groups(list(run), size) for run, size in zip(runs, sizes) if run[0].shape[1]], 1)

    def _sliding(self, clips: list[Tensor]) -> Tensor:
        """Every run of `size` frames is a group, and a frame's outputs are averaged."""
        index = torch.arange(self.frames, device=clips[0].device).unfold(0, self.size, 1).flatten()
        outputs = self._in_groups([x[:, index] for x in clips], self.size)
        member = F.one_hot(index, self.frames).T.to(outputs.dtype)
        return torch.einsum("tw,cwlhd->ctlhd", member / member.sum(1, keepdim=True), outputs)

    def _in_groups(self, clips: list[Tensor], size: int) -> Tensor:
        q, k, v = (x.reshape(-1, size * x.shape[2], *x.shape[3:]) for x in clips)
        bias = None
        if self.relative_bias is not None:
            frame = torch.arange(size, device=q.device)
            bias = self.relative_bias[frame[:, None] - frame + len(self.relative_bias) // 2]
            bias = bias[:, None, :, None].expand(-1, q.shape[1] // size, -1, k.shape[1] // size)
            bias = bias.reshape(1, 1, q.shape[1], k.shape[1]).to(q.dtype)
        return attend(q, k, v, bias).reshape(clips[0].shape)
