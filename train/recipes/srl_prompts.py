"""The text side of SRL-CLIP's batches: each event's prompt and its negatives."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, with_config
from torch import Tensor

from ...common.errors import UserError
from ...common.settings import STRICT
from ...dataset.folder import Split
from ...manifests.event_places import event_places, present_events
from ...manifests.events import Event, VerbSwapper
from ...model.clip import VideoCLIP
from ..plan import Count


@with_config(STRICT)
@dataclass(frozen=True)
class SRLSettings:
    # The four losses' weights: of mean frames (clip) and of the contextualizer's tokens (vc).
    clip_event: NonNegativeFloat = 1.0
    vc_event: NonNegativeFloat = 1.0
    clip_video: NonNegativeFloat = 0.25
    vc_video: NonNegativeFloat = 0.25
    negatives: Annotated[int, Field(ge=0, le=1000)] = 4  # an event, in each step
    negative_pool: Count = 8  # an event, over the whole run
    data_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    own_prompts: bool = True  # whether an event's `prompt` overrides the template


@dataclass(frozen=True)
class Prompts:
    """Of some clips' events, in order."""

    ids: np.ndarray  # [E], equal where the prompts are
    true: Tensor  # [E,D]
    false: Tensor  # [E,N,D]
    real: np.ndarray  # [E,N]: which negatives are not padding


class EventSource:
    """One training split's events, as their first annotator told them."""

    def __init__(self, split: Split, settings: SRLSettings, seed: int, epochs: int) -> None:
        if split.events is None:
            raise UserError(f"{split.dataset.folder} has no events, which srl-clip needs. Use --recipe ita.")
        self.split, self.settings, self.seed = split, settings, seed
        firsts = split.events.drop_duplicates(["video", "event"])
        self.events = [Event.from_row(row) for row in firsts.to_dict("records")]
        self.slots = split.dataset.sampling.events or 1
        clip, slot = event_places(firsts["video"].to_numpy(), split.clips["video"].to_numpy(), self.slots)
        self.present = present_events(clip, slot, self.slots)
        self.of_clip = np.zeros(self.present.shape, int)
        self.of_clip[clip, slot] = range(len(self.events))
        kept = max(2, round(settings.data_share * len(split.clips)))
        self.clips = np.sort(np.random.default_rng(seed).permutation(len(split.clips))[:kept])
        self.swapper = VerbSwapper(self.events)
        # A frozen text tower encodes a negative once, so a bounded pool makes negatives free after the first epoch.
        self.pool = min(max(settings.negative_pool, settings.negatives), settings.negatives * epochs)
        self._encoded: dict[int, tuple[list[list[str]], Tensor]] = {}

    def prompts(self, model: VideoCLIP, clips: np.ndarray, epoch: int) -> Prompts:
        ids: dict[str, int] = {}
        names, vectors, real, count = [], [], [], self.settings.negatives
        for clip in clips.tolist():
            texts, embeddings = self._encoded.get(clip) or self._encode(model, clip)
            random, first, rows = np.random.default_rng([self.seed, epoch, clip]), 0, []
            for own in texts:
                drawn = (first + 1 + random.permutation(len(own) - 1)[:count]).tolist()
                rows.append([first, *drawn, *[first] * (count - len(drawn))])
                real.append(np.arange(count) < len(drawn))
                names.append(ids.setdefault(own[0], len(ids)))
                first += len(own)
            vectors.append(embeddings[rows,])
        every = torch.cat(vectors).to(model.runtime.device, non_blocking=True).float()
        return Prompts(np.array(names), every[:, 0], every[:, 1:], np.array(real))

    def _encode(self, model: VideoCLIP, clip: int) -> tuple[list[list[str]], Tensor]:
        """A clip at a time, so that the numbers do not depend on which batch met it first."""
        texts = []
        for number in self.of_clip[clip, self.present[clip]]:
            event, random = self.events[number], np.random.default_rng([self.seed, number])
            if event.prompt and self.settings.own_prompts:  # a template would be told from it by style alone
                texts.append([event.prompt])
            else:
                texts.append([each.template() for each in (event, *self.swapper.swap(event, self.pool, random))])
        embeddings = model.encode_text(model.tokenize([text for own in texts for text in own])[0])
        if embeddings.requires_grad:
            return texts, embeddings
        # Only this first sight of a clip waits for a GPU, whose memory could not hold every clip's.
        self._encoded[clip] = texts, embeddings.half().cpu()
        return self._encoded[clip]
