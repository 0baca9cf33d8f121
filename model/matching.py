"""What a scorer is given: some clips, some queries, and the quantities that several scorers share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

BANK_WEIGHT = 0.75
BANK_NEAREST_SHARE = 128 / 1500
FRAMES = "frames"  # the kind of hubness that single frames have


@dataclass
class Stored:
    """Some clips. What does not depend on the query is worked out once."""

    frames: Tensor  # [C,T,D] of unit length
    lengths: np.ndarray | None = None  # [C] where some frames are padding
    tokens: Tensor | None = None  # [C,D] a contextualizer's video tokens
    bank: Tensor | None = None  # [B,D] sentences, if scores are to be corrected for hubness
    hubs: dict[str, Tensor] = field(default_factory=dict)  # by kind, [C,N,1]
    more: dict[str, Tensor] = field(default_factory=dict)  # [C,...] that a method keeps beside the frames
    _known: dict[Callable, Tensor] = field(default_factory=dict)

    def once(self, work: Callable[[Stored], Tensor]) -> Tensor:
        if work not in self._known:
            self._known[work] = work(self)
        return self._known[work]

    @cached_property
    def gram(self) -> Tensor:
        return self.frames @ self.frames.mT

    def hubness(self, kind: str, scores_of: Callable[[Match], Tensor]) -> Tensor | None:
        """How well each of a clip's N vectors matches any sentence at all, given their scores [C,N,Q]."""
        if kind not in self.hubs and self.bank is not None:
            count = max(1, round(BANK_NEAREST_SHARE * len(self.bank)))
            nearest = scores_of(Match(self.bank, self)).topk(count, sorted=False).values
            self.hubs[kind] = BANK_WEIGHT * nearest.mean(-1, keepdim=True)
        return self.hubs.get(kind)

    def tiles(self, size: int) -> Iterator[tuple[np.ndarray | slice, Stored]]:
        """Up to `size` clips at a time, of one length and without padding."""
        clips, most = self.frames.shape[:2]
        if self.lengths is not None and (self.lengths < most).any():
            for length in np.unique(self.lengths).tolist():
                alike = np.flatnonzero(self.lengths == length)
                yield from (
                    (alike[at : at + size], self.part(alike[at : at + size], length))
                    for at in range(0, len(alike), size)
                )
        elif clips <= size:
            yield slice(None), self
        else:
            yield from ((slice(at, at + size), self.part(slice(at, at + size), most)) for at in range(0, clips, size))

    def part(self, rows: np.ndarray | slice, length: int) -> Stored:
        tokens = None if self.tokens is None else self.tokens[rows]
        hubs = {kind: each[rows] for kind, each in self.hubs.items() if length == self.frames.shape[1]}
        more = {name: each[rows] for name, each in self.more.items()}
        return Stored(self.frames[rows, :length], None, tokens, self.bank, hubs, more)


class Match:
    """Unit queries [Q,D] against some clips."""

    def __init__(self, queries: Tensor, stored: Stored) -> None:
        self.queries, self.stored = queries, stored
        self._best: list[Tensor] = []

    @cached_property
    def cosines(self) -> Tensor:
        """[C,T,Q]"""
        return F.linear(self.stored.frames, self.queries)

    @cached_property
    def frame_scores(self) -> Tensor:
        """[C,T,Q]: the cosines, less each frame's hubness if that is known."""
        return self.corrected(FRAMES, lambda match: match.cosines)

    def corrected(self, kind: str, scores_of: Callable[[Match], Tensor]) -> Tensor:
        hubness = self.stored.hubness(kind, scores_of)
        return scores_of(self) if hubness is None else scores_of(self) - hubness

    def best_frames(self, count: int) -> Tensor:
        """`frame_scores.topk(count, dim=1).indices`, several times as fast on so short an axis."""
        keys, slots = self._keys
        while len(self._best) < min(count, keys.shape[1]):
            self._best.append((keys.amax(1, keepdim=True) & (slots - 1)).long())
            keys.scatter_(1, self._best[-1], torch.iinfo(torch.int32).min)
        return torch.cat(self._best[:count], 1)

    @cached_property
    def _keys(self) -> tuple[Tensor, int]:
        """Each score as an integer with its frame's index in the low bits, so that a plain maximum finds both."""
        frames = self.frame_scores.shape[1]
        slots = 1 << (frames - 1).bit_length()
        index = torch.arange(frames, dtype=torch.int32, device=self.frame_scores.device)[:, None]
        keys = (self.frame_scores.detach() * (2**30 / slots)).int()
        return torch.add(index, keys, alpha=slots, out=keys), slots
