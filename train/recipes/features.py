"""Methods on cached features. The model that made those stays frozen, and its image tower is never run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat, with_config
from torch import Tensor

from ...cache.contents import Cache, Clips
from ...cache.derived import passed_through
from ...common.backbones import plain_name
from ...common.errors import UserError
from ...common.formats import Json, digest
from ...common.settings import STRICT
from ...eval.gallery import Gallery
from ...eval.videos import retrieval
from ...model.adapter import Adapter
from ...model.own_method import PREFIX, new_method
from ...model.spec import Scoring
from ...model.tensors import Tensors, snapshot
from ...model.whole_videos import WholeVideoMethod
from ..pairs import Pairs
from ..recipe import CACHED_FEATURES, Recipe, Setup


class FeatureRecipe(Recipe):
    """All but the batches and their losses: the method, its validation, and the adapter that it is saved as."""

    on_caches = True
    method: Any

    def __init__(self, setup: Setup, text_width: int) -> None:
        super().__init__(setup)
        self.train: Cache = setup.trains[0]
        self.val: Cache = setup.val
        self.under, self.earlier = self.train.adapter, setup.base
        if self.under.spec.method:
            raise UserError(f"{self.train.path} holds the output of {self.under.spec.method.name}. Use plain features.")
        _, frames, width = self.train.clips.embeddings.shape
        self.whole_videos = issubclass(setup.method or object, WholeVideoMethod)
        frames = None if self.whole_videos else frames
        self.spec = replace(self.under.spec, frames=frames, **setup.method_fields(width, text_width))
        method = new_method(self.spec)
        assert method is not None
        self.method = method.to(self.runtime.device)
        self.start_from({k: x for k, x in setup.base.tensors.items() if k.startswith(PREFIX)} if setup.base else {})

    def trained(self) -> dict[str, Tensor]:
        return self.method.state_dict(prefix=PREFIX, keep_vars=True)

    def validate(self) -> Json:
        cache, parts, _ = passed_through(self.method.eval(), self.val)
        adapter = Adapter(self.spec, snapshot(self.trained()))
        return self._score(replace(cache, adapter=adapter, clips=Clips.joined(list(parts)), path=None))

    def baseline(self) -> Json:
        as_cached = self.under.tensors or self.val.data.imported
        name = CACHED_FEATURES if as_cached else plain_name(self.spec.backbone)
        return {"model": name, **self._score(self.val)} if self.val.data.one_space else {}

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        data, under, earlier = self.train.data, self.under, self.earlier or self.under
        origin = self.plan.origin(epoch) | self.picked_on(self.val.data.dataset)
        origin["features"] = data.fingerprints["model"]
        origin["frame_rate"] = self.train.clips.times.shape[1] / float(np.median(np.diff(self.train.clips.spans)))
        origin["data"] = digest(data.fingerprints, self.val.data.fingerprints)
        origin["benchmarks"] = sorted({data.benchmark, *earlier.origin.get("benchmarks", [])})
        origin["changes"] |= {"features": under.origin.get("recipe", under.spec.backbone)}
        videos = self.train.contents and sorted({*self.train.contents, *(earlier.videos or [])})
        return replace(under, spec=self.spec, tensors=under.tensors | tensors, origin=origin, videos=videos).dumps()

    def _score(self, cache: Cache) -> Json:
        return retrieval(Gallery(cache, device=str(self.runtime.device)), intervals=False)


@with_config(STRICT)
@dataclass(frozen=True)
class FeatureSettings:
    scale: PositiveFloat = 100.0  # of scores, in the loss


class OnFeatures(FeatureRecipe):
    """It carries a user's method."""

    name, takes_method = "features", True
    parts = (Scoring, FeatureSettings)
    defaults: ClassVar[Json] = {"top_k": 1}

    def __init__(self, setup: Setup) -> None:
        clips, queries = setup.trains[0].clips, setup.trains[0].queries
        super().__init__(setup, queries.embeddings.shape[1])
        self.pairs = Pairs(setup, (clips.video, clips.spans, clips.lengths()), queries.video, queries.windows)
        self.steps_an_epoch = len(self.pairs.batches(epoch=1))

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        send, scale = self.runtime.send, self.plan.part(FeatureSettings).scale
        for rows in map(np.sort, self.pairs.batches(epoch)[skip:]):  # HDF5 reads ascending rows
            clips, queries = self.train.clips.rows(rows), send(self.train.queries.embeddings[self.pairs.queries(rows)])
            frames, times = send(clips.embeddings).float(), send(clips.times)
            yield self.pairs.loss(rows, queries, frames, times, self.method, self.spec.scoring, scale)
