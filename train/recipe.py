"""What the loop needs of a method, and what the methods that adapt CLIP share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ..cache.contents import Cache, Clips
from ..cache.encode import cache_of, clip_batches, encode_clips
from ..common.console import progress, say
from ..common.formats import Json, digest
from ..model.adapter import Adapter, Tensors
from ..model.clip import VideoCLIP
from ..model.flops import describe_flops
from ..model.folders import files_fingerprint
from ..model.merge import BASE
from ..model.runtime import Runtime
from ..model.spec import plain_clip
from ..prep.dataset import Split
from .plan import Plan
from .world import World


class Recipe(Protocol):
    spec: Any  # the dataclass that describes its model
    runtime: Runtime
    world: World
    steps_an_epoch: int
    criterion: str  # the validation metric to watch
    keeps_last: bool  # whether the last epoch is the result, not the best by the criterion
    weights: str | None  # a fingerprint of what is frozen

    def trained(self) -> dict[str, nn.Parameter]: ...

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        """A loss for each step of an epoch after the first `skip`. The same arguments give the same batches."""
        ...

    def validate(self) -> Json: ...

    def baseline(self) -> Json:
        """What `validate` gives for plain CLIP, if that can do the task."""
        ...

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        """The file that holds these trained tensors."""
        ...


class CLIPRecipe:
    criterion, keeps_last = "SumR", False

    def __init__(
        self, plan: Plan, val: Split, runtime: Runtime, world: World, base: Adapter | None, **from_data: int | None
    ) -> None:
        self.plan, self.training, self.val, self.runtime, self.world = plan, plan.training, val, runtime, world
        tensors = base.tensors.items() if base else ()
        self.frozen = {BASE + name: tensor for name, tensor in tensors if not name.startswith("contextualizer.")}
        self.model = VideoCLIP(plan.spec(base=base and base.spec, **from_data), self.frozen).place(runtime)
        self.spec: Any = self.model.spec
        self.weights: str | None = self.model.weights
        self.origin: Json = {}
        self.base = base
        self.videos: list[str] = []
        if base:
            base.refuse_other_weights(self.model.weights)
        if self.model.spec.frames:
            say(describe_flops(self.model))

    def score(self, cache: Cache) -> Json:
        raise NotImplementedError

    def expect(self, *trained_on: Split) -> None:
        """Get ready for as much work as these splits are, and note what they are."""
        frames = [len(split.clips) * split.dataset.sampling.frames for split in (self.val, *trained_on)]
        passes = self.training.epochs * (frames[0] + 2 * sum(frames[1:])) // self.world.size
        self.runtime.compile_if_worthwhile(self.model.image, passes)
        seconds = (trained_on[0].clips["end"] - trained_on[0].clips["start"]).median()
        self.origin["frame_rate"] = trained_on[0].dataset.sampling.frames / float(seconds)
        self.origin["data"] = digest([split.fingerprints() for split in (self.val, *trained_on)])
        benchmarks = [split.dataset.benchmark.name for split in trained_on]
        self.origin["benchmarks"] = sorted(
            {*benchmarks, *(self.base.origin.get("benchmarks", []) if self.base else [])}
        )
        if self.training.epochs > 1 and not self.keeps_last:
            self.origin["picked_on"] = self.val.dataset.name
        own = [content for split in trained_on for content in split.contents]
        self.videos = sorted({*own, *((self.base and self.base.videos) or [])})

    def trained(self) -> dict[str, nn.Parameter]:
        return self.model.trained()

    def validate(self) -> Json:
        return self.score(self._encode_val(self.model))

    def baseline(self) -> Json:
        return self.score(self._encode_val(VideoCLIP(plain_clip(self.model.spec.backbone)).place(self.runtime)))

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        origin = self.plan.origin(epoch) | self.origin
        spec, files = self.model.spec, files_fingerprint(self.model.spec.backbone)
        return Adapter(spec, self.frozen | tensors, self.model.weights, origin, files, self.videos).dumps()

    def nothing(self, *shape: int) -> Tensor:
        """The embeddings of an empty share of a batch, which a backward pass can still reach."""
        return torch.zeros(0, *shape, self.model.width, device=self.runtime.device, requires_grad=True)

    def _encode_val(self, model: VideoCLIP) -> Cache:
        """With the very numbers that `build_cache` would write, however many ranks share the batches."""
        batches = clip_batches(self.val)
        mine, parts = [batches[number] for number in self.world.shares(np.arange(len(batches)))[self.world.rank]], []
        with progress("Validating", sum(map(len, mine))) as advance:
            for part in encode_clips(model, self.val, mine):
                parts.append(part)
                advance(len(part.video))
        clips = Clips.joined([part for each in self.world.collect(parts) for part in each])
        return replace(cache_of(model, self.val, Adapter(model.spec)), clips=clips)
