"""SRL-CLIP's recipe: events against their prompts, and videos against their events' mean."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...cache.contents import Cache
from ...common.errors import UserError
from ...common.formats import Json
from ...dataset.folder import Dataset
from ...dataset.loader import Batch, jittered, shuffled_batches, stream
from ...eval.contrasts import event_retrieval
from ...eval.tables import Table, events_table
from ...model.losses import event_loss
from ..adapting import LORA_ALONE, Adapting
from ..recipe import Setup
from .srl_prompts import EventSource, SRLSettings


class SRLCLIP(Adapting):
    name, joint = "srl-clip", True
    keeps_last = True  # VELOCITI's clips are in VidSitu's validation set, so nothing may be chosen by it
    parts = (*Adapting.parts, SRLSettings)
    defaults: ClassVar[Json] = {
        **LORA_ALONE,
        **{"lora_rank": 64, "lora_alpha": 64, "lora_towers": ["image"], "lora_layers": ["q", "k", "v"]},
        **{"contextualizer": 6, "max_tokens": 77, "top_k": 1, "lr": 1e-6, "batch_size": 20, "epochs": 40},
    }

    def __init__(self, setup: Setup) -> None:
        self.settings, how = setup.plan.part(SRLSettings), setup.plan.training
        self.sources = [EventSource(split, self.settings, how.seed, how.epochs) for split in setup.trains]
        super().__init__(
            setup, event_frames=max(each.split.dataset.sampling.frames // each.slots for each in self.sources)
        )
        if self.spec.frame_embedding or self.spec.global_attention or self.spec.groups:
            raise UserError("srl-clip encodes each frame alone. For ITA on top of it, train again with --init.")
        if "text" in self.spec.lora_towers and self.world.size > 1:
            raise UserError("With LoRA on the text tower, srl-clip trains in one process only. Leave out torchrun.")
        self.steps_an_epoch = len(self._batches(epoch=1))

    @classmethod
    def is_default_for(cls, data: Dataset) -> bool:
        return bool(data.sampling.events)

    @classmethod
    def implied(cls, given: Json) -> Json:
        return super().implied(given) | ({"lora_alpha": given["lora_rank"] or 1} if "lora_rank" in given else {})

    @classmethod
    def unused(cls, settings: Json) -> Iterator[tuple[set[str], str]]:
        yield from super().unused(settings)
        yield (
            {"grouping", "relative_bias", "relative_bias_start", "global_attention_start"},
            ": it encodes each frame alone",
        )
        if not settings["contextualizer"]:
            yield {name for name in ("vc_event", "vc_video") if settings[name]}, " without a contextualizer"

    @staticmethod
    def table(results: dict[str, Json], title: str) -> Table:
        return events_table(results, title)

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        batches, streams = self._batches(epoch)[skip:], {}
        for source in self.sources:
            mine = [self.world.shares(clips)[self.world.rank] for origin, clips in batches if origin is source]
            pick = jittered(source.split.dataset.sampling.frames, self.training.seed, epoch)
            streams[source] = stream(source.split, mine, pick, self.runtime.allocate)
        return (self.loss(source, clips, next(streams[source]), epoch) for source, clips in batches)

    def loss(self, source: EventSource, clips: np.ndarray, mine: Batch, epoch: int) -> Tensor:
        """Of a whole batch, of which this rank has loaded its share."""
        send, scale, weights = self.runtime.send, self.model.logit_scale, self.settings
        counts = [len(share) for share in self.world.shares(clips)]
        views = self.world.gather(
            self._views(source, mine) if len(mine.clips) else self.nothing(2, source.slots + 1), counts
        )
        prompts, present = source.prompts(self.model, clips, epoch), source.present[clips]
        events = views[:, :, 1:].transpose(0, 1).flatten(1, 2)[:, send(np.flatnonzero(present))]
        twins, real = send(prompts.ids[:, None] == prompts.ids), send(prompts.real)
        terms = [
            weight * event_loss(view, prompts.true, scale, twins, prompts.false, real)
            for weight, view in zip((weights.clip_event, weights.vc_event if self.model.contextualizer else 0), events)
        ]
        several = np.flatnonzero(present.sum(1) > 1)
        if len(several):
            clip_of_event = np.nonzero(present)[0]
            texts = F.normalize(send((several[:, None] == clip_of_event).astype(np.float32)) @ prompts.true, dim=-1)
            videos = views[send(several), :, 0].transpose(0, 1)
            both = (weights.clip_video, weights.vc_video if self.model.contextualizer else 0)
            terms += [weight * event_loss(view, texts, scale) for weight, view in zip(both, videos)]
        return torch.stack(terms).sum()

    def score(self, cache: Cache) -> Json:
        return event_retrieval(cache)

    def _views(self, source: EventSource, batch: Batch) -> Tensor:
        """[C,2,1+E,D] of unit length: as mean frames and as the contextualizer's tokens, the video and its events."""
        present = source.present[batch.clips]
        by_event = batch.frames.reshape(present.size, -1, *batch.frames.shape[2:])
        encoded = self.model.encode_frames(by_event if present.all() else by_event[present.ravel()])
        frames = encoded.new_zeros(present.size, *encoded.shape[1:])
        frames = frames.index_copy(0, self.runtime.send(np.flatnonzero(present)), encoded).unflatten(0, present.shape)
        sums = F.normalize(frames, dim=-1).sum(2)
        means = tokens = torch.cat([sums.sum(1, keepdim=True), sums], 1)
        if self.model.contextualizer:
            event_tokens, video_tokens = self.model.contextualizer(frames, self.runtime.send(present))
            tokens = torch.cat([video_tokens[:, None], event_tokens], 1)
        return F.normalize(torch.stack([means, tokens], 1), dim=-1)

    def _batches(self, epoch: int) -> list[tuple[EventSource, np.ndarray]]:
        """Each from one source. Shuffling all sources' batches together draws the sources by their size."""
        how = self.training
        batches = [
            (source, source.clips[rows])
            for source in self.sources
            for rows in shuffled_batches(len(source.clips), how.batch_size, how.seed, epoch, how.drop_last)
        ]
        return [batches[number] for number in np.random.default_rng([how.seed, epoch]).permutation(len(batches))]
