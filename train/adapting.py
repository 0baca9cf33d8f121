"""What the recipes that adapt the backbone share: the model, its validation, and the adapter that they save."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cache.contents import Cache, Clips
from ..cache.encode import cache_of, clip_batches, encode_clips, picture_mismatch
from ..common.backbone_folders import files_fingerprint
from ..common.backbones import backbone_config, plain_name
from ..common.console import progress, say
from ..common.formats import Json, digest
from ..dataset.folder import Split
from ..model.adapter import Adapter
from ..model.clip import VideoCLIP
from ..model.encoders.choice import has_fast_towers
from ..model.flops import describe_flops
from ..model.merge import BASE, is_mergeable
from ..model.own_method import PREFIX
from ..model.spec import ModelSpec, Scoring, plain_clip
from ..model.tensors import Tensors, snapshot
from .recipe import Recipe, Setup

LORA_ALONE = {"groups": [], "frame_embedding": False, "global_attention": False}


def _taken_from(base: Adapter | None) -> tuple[ModelSpec | None, Tensors, Tensors]:
    """The adapter to freeze under the new one, its tensors, and those to go on training. One that can be is frozen."""
    tensors = base.plain_tensors() if base else {}
    if base and is_mergeable(base.spec):
        return base.spec, {BASE + name: x for name, x in tensors.items() if not name.startswith("contextualizer.")}, {}
    frozen = {name: x for name, x in tensors.items() if name.startswith(BASE)}
    return base and base.spec.base, frozen, {name: x for name, x in tensors.items() if name not in frozen}


class Adapting(Recipe):
    parts = (ModelSpec, Scoring)

    def __init__(self, setup: Setup, **from_data: Any) -> None:
        super().__init__(setup)
        self.val: Split = setup.val
        base = setup.base
        under, self.frozen, start = _taken_from(base)
        own = setup.method_fields(backbone_config(self.plan.settings["backbone"])["embed_dim"])
        self.model = VideoCLIP(self.plan.part(ModelSpec, base=under, **own, **from_data), self.frozen)
        self.model.place(self.runtime)
        self.start_from(start)
        self.spec, self.weights = self.model.spec, self.model.weights
        if base:
            base.refuse_other_weights(self.model.weights)
        if self.spec.frames:
            say(describe_flops(self.model))

        splits: list[Split] = setup.trains
        frames = [len(split.clips) * split.dataset.sampling.frames for split in (self.val, *splits)]
        passes = self.training.epochs * (frames[0] + 2 * sum(frames[1:])) // self.world.size
        self.runtime.compile_if_worthwhile(self.model.image, passes)
        benchmarks = {split.dataset.benchmark.name for split in splits}
        self.origin = {
            "frame_rate": splits[0].dataset.sampling.frames
            / float((splits[0].clips["end"] - splits[0].clips["start"]).median()),
            "data": digest([split.fingerprints() for split in (self.val, *splits)]),
            "benchmarks": sorted(benchmarks.union(base.origin.get("benchmarks", []) if base else [])),
            **self.picked_on(self.val.dataset.name),
        }
        self.videos = sorted(
            {content for split in splits for content in split.contents}.union((base and base.videos) or [])
        )

    @classmethod
    def folder_name(cls, dataset: str) -> str:
        return dataset if cls.__module__.startswith("prvr.") else super().folder_name(dataset)

    @classmethod
    def unused(cls, settings: Json) -> Iterator[tuple[set[str], str]]:
        yield from super().unused(settings)
        if settings["finetune"]:
            yield (
                {"lora_towers", "lora_layers", *["lora_rank", "lora_alpha"] * bool(settings["lora_rank"])},
                " with finetune",
            )

    def score(self, cache: Cache) -> Json:
        raise NotImplementedError

    @classmethod
    def implied(cls, given: Json) -> Json:
        fast = has_fast_towers(backbone_config(str(given["backbone"])))
        return {} if fast else {"groups": [], "frame_embedding": False, "relative_bias_start": 0}

    def notes(self) -> list[str]:
        return list(filter(None, [picture_mismatch(self.model, self.val)]))

    def trained(self) -> dict[str, Tensor]:
        return self.model.trained()

    def sees_whole_batch(self, name: str) -> bool:
        return name.startswith(PREFIX)

    def validate(self) -> Json:
        return self.score(self._encode_val(self.model.eval()))

    def baseline(self) -> Json:
        plain = VideoCLIP(plain_clip(self.spec.backbone)).place(self.runtime)
        return {"model": plain_name(self.spec.backbone), **self.score(self._encode_val(plain))}

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        origin, files = self.plan.origin(epoch) | self.origin, files_fingerprint(self.spec.backbone)
        return Adapter(self.spec, self.frozen | tensors, self.weights, origin, files, self.videos).dumps()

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
        return replace(cache_of(model, self.val, Adapter(model.spec, snapshot(model.trained()))), clips=clips)
