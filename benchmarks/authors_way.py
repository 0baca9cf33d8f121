"""ITA as its authors compute it: sequence-first attention, fp32 frames, 64 tokens a query, gathered scores."""

from typing import Any

import open_clip
import torch
from torch import Tensor, nn
from torch.nn import functional as F

GROUPS, RANK, LORA_SCALE, TOKENS = (2, 4), 8, 2.0, 64


class AuthorsModel(nn.Module):
    def __init__(self, backbone: str, frames: int) -> None:
        super().__init__()
        self.clip: Any = open_clip.create_model(backbone).requires_grad_(False)
        visual = self.clip.visual
        visual.frame_embedding = nn.Parameter(torch.zeros(frames, 1, visual.class_embedding.numel()))
        for block in (*visual.transformer.resblocks, *self.clip.transformer.resblocks):
            outputs, width = block.attn.in_proj_weight.shape
            block.attn.lora_A = nn.Parameter(torch.randn(RANK, width) / width**0.5)
            block.attn.lora_B = nn.Parameter(torch.zeros(outputs, RANK))
        for block, size in zip(visual.transformer.resblocks[-len(GROUPS) :], GROUPS):
            block.relative_temporal_bias = nn.Parameter(torch.zeros(2 * size - 1))
        self.top1_frame_attention = nn.MultiheadAttention(visual.proj.shape[1], 8, batch_first=True)

    def encode_frames(self, pixels: Tensor) -> Tensor:
        """Normalised fp32 [V,T,3,224,224] -> [V,T,D]"""
        visual = self.clip.visual
        x = visual.conv1(pixels.flatten(0, 1)).flatten(2).mT
        x = torch.cat([visual.class_embedding.to(x.dtype).expand(len(x), 1, -1), x], 1)
        x = (x + visual.positional_embedding.to(x.dtype)).unflatten(0, pixels.shape[:2])
        x = visual.ln_pre(x + visual.frame_embedding.to(x.dtype)).flatten(0, 1).transpose(0, 1)
        tokens = len(x)
        for block in visual.transformer.resblocks:
            if not hasattr(block, "relative_temporal_bias"):
                x = _block(block, x, None)
                continue
            size = len(block.relative_temporal_bias) // 2 + 1
            frame = torch.arange(size, device=x.device).repeat_interleave(tokens)
            grouped = x.transpose(0, 1).reshape(-1, size * tokens, x.shape[2]).transpose(0, 1)
            grouped = _block(block, grouped, block.relative_temporal_bias[frame[:, None] - frame + size - 1])
            x = grouped.transpose(0, 1).reshape(-1, tokens, x.shape[2]).transpose(0, 1)
        x = (visual.ln_post(x[0]) @ visual.proj).unflatten(0, pixels.shape[:2])
        return F.normalize(x + self.top1_frame_attention(x, x, x, need_weights=False)[0], dim=-1)

    def encode_text(self, tokens: Tensor) -> Tensor:
        x = (self.clip.token_embedding(tokens) + self.clip.positional_embedding[: tokens.shape[1]]).transpose(0, 1)
        causal = torch.full((len(x), len(x)), -torch.inf, device=x.device).triu(1)
        for block in self.clip.transformer.resblocks:
            x = _block(block, x, causal)
        ends = self.clip.ln_final(x)[tokens.argmax(1), torch.arange(len(tokens))]
        return F.normalize(ends @ self.clip.text_projection, dim=-1)

    def loss(self, pixels: Tensor, tokens: Tensor, query_video: Tensor) -> Tensor:
        scores = gathered_scores(self.encode_text(tokens), self.encode_frames(pixels))
        logits = scores.float() * self.clip.logit_scale.exp()
        others = query_video[:, None] != torch.arange(len(pixels), device=logits.device)
        video_to_text = logits.logsumexp(0) - logits.masked_fill(others, -torch.inf).logsumexp(0)
        return (F.cross_entropy(logits, query_video) + video_to_text.mean()) / 2


def _block(block: Any, x: Tensor, mask: Tensor | None) -> Tensor:
    attention, y = block.attn, block.ln_1(x)
    weight = attention.in_proj_weight + LORA_SCALE * attention.lora_B @ attention.lora_A
    projections = (weight, attention.in_proj_bias, None, None, False, 0.0, *attention.out_proj.parameters())
    y, _ = F.multi_head_attention_forward(
        y, y, y, x.shape[2], attention.num_heads, *projections, need_weights=False, attn_mask=mask
    )
    x = x + y
    return x + block.mlp(block.ln_2(x))


def normalised(frames: Tensor) -> Tensor:
    """uint8 [V,T,224,224,3] -> what the authors' loader hands over."""
    mean, std = torch.tensor(open_clip.OPENAI_DATASET_MEAN), torch.tensor(open_clip.OPENAI_DATASET_STD)
    return ((frames / 255 - mean) / std).movedim(-1, 2).contiguous()


def gathered_scores(queries: Tensor, frames: Tensor) -> Tensor:
    top, index = torch.einsum("qd,vtd->qvt", queries, frames).topk(4)
    chosen = frames[torch.arange(len(frames), device=frames.device)[:, None], index]  # [Q,V,4,D]
    pooled = F.normalize(((top / 0.05).softmax(-1)[..., None] * chosen).sum(2), dim=-1)
    return torch.einsum("qd,qvd->qv", queries, pooled)
