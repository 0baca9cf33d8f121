"""A user's method on cached features. The model that made them stays frozen, and is never loaded."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat, with_config
from torch import Tensor

from ...cache.contents import Cache, Clips
from ...cache.derived import clips_through, with_queries_through
from ...common.errors import UserError
from ...common.formats import Json, digest
from ...common.settings import STRICT
from ...eval.gallery import Gallery
from ...eval.videos import retrieval
from ...model.adapter import Adapter
from ...model.own_method import PREFIX, new_method
from ...model.spec import Scoring
from ...model.tensors import Tensors, snapshot
from ..pairs import Pairs
from ..recipe import Recipe, Setup


@with_config(STRICT)
@dataclass(frozen=True)
class FeatureSettings:
    scale: PositiveFloat = 100.0  # of scores, in the loss


class OnFeatures(Recipe):
    name, on_caches, takes_method = "features", True, True
    parts = (Scoring, FeatureSettings)
    defaults: ClassVar[Json] = {"top_k": 1}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.train: Cache = setup.trains[0]
        self.val: Cache = setup.val
        self.under, clips, queries = self.train.adapter, self.train.clips, self.train.queries
        if self.under.spec.method:
            raise UserError(f"{self.train.path} holds the output of {self.under.spec.method.name}. Use plain features.")
        _, frames, width = clips.embeddings.shape
        self.spec = replace(self.under.spec, frames=frames, **setup.method_fields(width, queries.embeddings.shape[1]))
        method = new_method(self.spec)
        assert method is not None
        self.method = method.to(self.runtime.device)
        self.earlier = setup.base
        self.start_from({k: x for k, x in setup.base.tensors.items() if k.startswith(PREFIX)} if setup.base else {})
        self.pairs = Pairs(setup, (clips.video, clips.spans, clips.lengths()), queries.video, queries.windows)
        self.steps_an_epoch = len(self.pairs.batches(epoch=1))

    def trained(self) -> dict[str, Tensor]:
        return self.method.state_dict(prefix=PREFIX, keep_vars=True)

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        send, scale = self.runtime.send, self.plan.part(FeatureSettings).scale
        for rows in map(np.sort, self.pairs.batches(epoch)[skip:]):  # HDF5 reads ascending rows
            clips, queries = self.train.clips.rows(rows), send(self.train.queries.embeddings[self.pairs.queries(rows)])
            frames, times = send(clips.embeddings).float(), send(clips.times)
            yield self.pairs.loss(rows, queries, frames, times, self.method, self.spec.scoring, scale)

    def validate(self) -> Json:
        self.method.eval()
        clips = Clips.joined(list(clips_through(self.method, self.val.clips)))
        adapter = Adapter(self.spec, snapshot(self.trained()))
        return self._score(
            replace(with_queries_through(self.method, self.val), adapter=adapter, clips=clips, path=None)
        )

    def baseline(self) -> Json:
        return self._score(self.val) if self.val.data.one_space else {}

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        data, under = self.train.data, self.under
        origin = self.plan.origin(epoch) | self.picked_on(self.val.data.dataset)
        origin["features"] = data.fingerprints["model"]
        origin["frame_rate"] = self.train.clips.times.shape[1] / float(np.median(np.diff(self.train.clips.spans)))
        origin["data"] = digest(data.fingerprints, self.val.data.fingerprints)
        earlier = self.earlier or under
        origin["benchmarks"] = sorted({data.benchmark, *earlier.origin.get("benchmarks", [])})
        origin["changes"] |= {"features": under.origin.get("recipe", under.spec.backbone)}
        videos = self.train.contents and sorted({*self.train.contents, *(earlier.videos or [])})
        return replace(under, spec=self.spec, tensors=under.tensors | tensors, origin=origin, videos=videos).dumps()

    def _score(self, cache: Cache) -> Json:
        return retrieval(Gallery(cache, device=str(self.runtime.device)), intervals=False)
