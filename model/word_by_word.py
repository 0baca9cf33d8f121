"""Run one of torch's decoder layers on the newest word alone. It would work all earlier ones out again."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from .encoders.attention import attend

QUERIES, KEYS_AND_VALUES, ALL = slice(0, 1), slice(1, 3), slice(0, 3)


class WordByWord:
    """For a layer with its norms first, and without dropout. It keeps the keys and values of what has been said."""

    def __init__(self, layer: Any, subject: Tensor, most_words: int) -> None:
        self.layer, self.subject = layer, _projected(layer.multihead_attn, subject, KEYS_AND_VALUES)
        self.said = self.subject.new_empty(len(subject), most_words, *self.subject.shape[2:])

    def __call__(self, x: Tensor, rows: Tensor, place: int) -> Tensor:
        """[N,width] -> [N,width], for the words at `place` in the captions that `rows` names."""
        layer = self.layer
        new = _projected(layer.self_attn, layer.norm1(x), ALL)
        self.said[rows, place] = new[:, KEYS_AND_VALUES]
        x = x + _attended(layer.self_attn, new[:, QUERIES], self.said[rows, : place + 1])
        asking = _projected(layer.multihead_attn, layer.norm2(x), QUERIES)
        x = x + _attended(layer.multihead_attn, asking, self.subject[rows])
        return x + layer.linear2(layer.activation(layer.linear1(layer.norm3(x))))


def _projected(attention: Any, x: Tensor, parts: slice) -> Tensor:
    """[...,width] -> [...,parts,H,D]"""
    packed = attention.in_proj_weight, attention.in_proj_bias
    weight, bias = (each.unflatten(0, (3, -1))[parts].flatten(0, 1) for each in packed)
    return F.linear(x, weight, bias).unflatten(-1, (-1, attention.num_heads, attention.head_dim))


def _attended(attention: Any, queries: Tensor, keys_and_values: Tensor) -> Tensor:
    """[N,1,H,D] and [N,L,2,H,D] -> [N,width]"""
    return attention.out_proj(attend(queries, *keys_and_values.unbind(2)).flatten(1))
