"""ITA: a batch is some clips with all their queries, scored by their best frames. A user's method goes on top."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import with_config
from torch import Tensor

from ...cache.contents import Cache
from ...common.console import say
from ...common.formats import Json
from ...common.settings import STRICT
from ...dataset.folder import Dataset, Split
from ...dataset.loader import Batch, Pick, jittered, stream
from ...eval.gallery import Gallery
from ...eval.videos import retrieval
from ..adapting import Adapting
from ..pairs import Pairs
from ..recipe import Setup

AUTHORS_FRAME_RATE = 3


@with_config(STRICT)
@dataclass(frozen=True)
class ITASettings:
    segments: Literal["whole", "authors"] = "whole"


class ITA(Adapting):
    name, takes_method = "ita", True
    parts = (*Adapting.parts, ITASettings)
    ablations: ClassVar[dict[str, Path]] = {
        name: Path(__file__).parent.with_name("ita_ablations") / f"{name}.toml"
        for name in ("components", "topk", "temperature", "groups", "threshold")
    }

    def __init__(self, setup: Setup) -> None:
        self.train: Split = setup.trains[0]
        split, frames = self.train, self.train.dataset.sampling.frames
        clips = split.clips["video"].to_numpy(), split.clips[["start", "end"]].to_numpy(), frames - split.padding
        self.pairs = Pairs(setup, clips, split.queries["video"].to_numpy(), split.windows)
        super().__init__(setup, frames=frames)
        self.steps_an_epoch = len(self.pairs.batches(epoch=1))
        self.tokens, cut = self.model.tokenize(split.queries["text"].tolist())
        if cut:
            say(f"{cut:,} training queries are longer than {self.model.max_tokens} tokens, and are cut.")

    @classmethod
    def is_default_for(cls, data: Dataset) -> bool:
        return not data.sampling.events

    @classmethod
    def presets(cls, frames: int) -> dict[str, Json]:
        return {
            "paper": {},
            "authors": {"global_attention_start": "random", "drop_last": True, "segments": "authors"},
            "small": {"top_k": max(1, frames // 8), "relative_bias_start": -10.0},
        }

    @classmethod
    def for_small_collections(cls, videos: int, frames: int) -> Json:
        return cls.presets(frames)["small"] | {"epochs": 3, "lr": 5e-4, "batch_size": min(48, max(8, videos // 10))}

    @classmethod
    def unused(cls, settings: Json) -> Iterator[tuple[set[str], str]]:
        yield from super().unused(settings)
        yield {"contextualizer"}, ", which only srl-clip trains"

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        batches, seed = self.pairs.batches(epoch)[skip:], (self.training.seed, epoch)
        pick = jittered(self.train.dataset.sampling.frames, *seed)
        if self.plan.part(ITASettings).segments == "authors":
            pick = as_the_authors_draw(self.train, *seed)
        mine = [self.world.shares(batch)[self.world.rank] for batch in batches]
        return map(self.loss, batches, stream(self.train, mine, pick, self.runtime.allocate))

    def loss(self, clips: np.ndarray, mine: Batch) -> Tensor:
        """Of a whole batch, of which this rank has loaded its share."""
        model, world, rows = self.model, self.world, self.pairs.queries(clips)
        my_rows = world.shares(rows)[world.rank]
        frames = model.frame_features(mine.frames) if len(mine.clips) else self.nothing(mine.times.shape[1])
        queries = model.text_features([self.tokens[row] for row in my_rows]) if len(my_rows) else self.nothing()
        clip_counts, query_counts = ([len(share) for share in world.shares(each)] for each in (clips, rows))
        frames, queries = world.gather(frames, clip_counts), world.gather(queries, query_counts)
        times = world.gather(self.runtime.send(mine.times), clip_counts)
        return self.pairs.loss(clips, queries, frames, times, model.method, model.spec.scoring, model.logit_scale)

    def score(self, cache: Cache) -> Json:
        return retrieval(Gallery(cache, device=str(self.runtime.device)), intervals=False)


def as_the_authors_draw(split: Split, *seed: int) -> Pick:
    """The packed frames nearest to their draws, from 3 frames a second in segments of a rounded-down length.

    They so never see the end of a video, and repeat the last frame of one that is too short.
    """
    segments, spans = split.dataset.sampling.frames, split.clips[["start", "end"]].to_numpy()

    def pick(clip: int, times: list[float]) -> np.ndarray:
        start, end = spans[clip]
        length = max(1, round((end - start) * AUTHORS_FRAME_RATE) // segments)
        drawn = np.arange(segments) * length + np.random.default_rng([*seed, clip]).integers(length, size=segments)
        return abs(np.subtract.outer(start + drawn / AUTHORS_FRAME_RATE, times)).argmin(1)

    return pick
