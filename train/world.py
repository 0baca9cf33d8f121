"""The processes of one run under torchrun. Each encodes its share of a batch, and all compute the whole loss."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist

from ..common.console import messages
from ..model.device import pick_device


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def shares(self, batch: np.ndarray) -> list[np.ndarray]:
        """A run of the batch for each rank. Some are empty if there are more ranks than clips."""
        return np.array_split(batch, self.size)

    def gather(self, mine: Tensor, counts: Sequence[int]) -> Tensor:
        """Every rank's rows in order, given how many each has. Gradients flow back into this rank's own."""
        if self.size == 1:
            return mine
        start = sum(counts[: self.rank])
        every = mine.new_zeros(sum(counts), *mine.shape[1:])
        every[start : start + len(mine)] = mine.detach()
        dist.all_reduce(every)
        return torch.cat([every[:start], mine, every[start + len(mine) :]])

    def sum_gradients(self, parameters: Iterable[Tensor], whole: Iterable[Tensor]) -> None:
        """Each rank holds the part of the gradient that flowed through its share; of those in `whole`, all of it."""
        parameters = list(parameters)
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        if self.size > 1:
            for gradient in (parameter.grad for parameter in whole if parameter.grad is not None):
                gradient /= self.size
            gradients: list[Any] = [parameter.grad for parameter in parameters]
            flat = torch.cat([gradient.flatten() for gradient in gradients])
            dist.all_reduce(flat)
            for gradient, total in zip(gradients, flat.split([gradient.numel() for gradient in gradients])):
                gradient.copy_(total.view_as(gradient))

    def collect[Item](self, mine: Item) -> list[Item]:
        every: list[Any] = [mine] * self.size
        if self.size > 1:
            dist.all_gather_object(every, mine)
        return every

    def any(self, flag: bool) -> bool:
        """Agreed on the CPU, so that nobody waits for a GPU."""
        flags = torch.tensor(int(flag))
        if self.size > 1:
            dist.all_reduce(flags)
        return bool(flags)


@contextmanager
def joined(device: str | None) -> Iterator[tuple[World, str]]:
    """The world that torchrun set up, or one of a single process, and this rank's device."""
    device = str(pick_device(device))
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(), device
        return
    if device == "cuda":
        torch.cuda.set_device(pick_device(device := f"cuda:{os.environ['LOCAL_RANK']}"))
    started = not dist.is_initialized()
    if started:
        dist.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl", timeout=timedelta(hours=2))
    world = World(dist.get_rank(), dist.get_world_size())
    messages.quiet = not world.writes
    try:
        yield world, device
    finally:
        if started:
            dist.destroy_process_group()
