"""The recipe for a situation head: verbs and role captions, from cached features."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from ...cache.contents import Cache
from ...cache.provenance import describe_model
from ...common.errors import UserError
from ...common.formats import Json
from ...dataset.loader import shuffled_batches
from ...eval.situation_head import EventFeatures
from ...eval.tables import Table, situations_table
from ...model.situations import FORMAT, HeadSpec, SituationHead, Vocabulary
from ...model.tensors import Tensors, dump_tensors
from ..recipe import Recipe, Setup


class Situations(Recipe):
    name, on_caches, criterion = "situations", True, "CIDEr"
    parts = (HeadSpec,)
    defaults: ClassVar[Json] = {"lr": 1e-4, "batch_size": 16, "epochs": 15, "weight_decay": 0}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.spec = self.plan.part(HeadSpec)
        self.train, self.val = EventFeatures(setup.trains[0]), EventFeatures(setup.val)
        self.features = setup.val.about.fingerprints["model"]
        if self.train.shape != self.val.shape:
            raise UserError(
                f"{setup.trains[0].path} and {setup.val.path} differ in their frames an event. Build both alike."
            )
        events = [told[0] for told in self.train.told]
        roles = [role for event in events for role in event.roles]
        words = Counter(word for role in roles for word in role.text.split())
        verbs = sorted({event.verb_id for event in events})
        vocabulary = Vocabulary(verbs, sorted({role.role for role in roles}), sorted(words))
        self.verb_of = np.searchsorted(verbs, [event.verb_id for event in events])
        self.head = SituationHead(self.spec, vocabulary, *self.train.shape).to(self.runtime.device)
        self.steps_an_epoch = len(self._batches(epoch=1))

    @classmethod
    def is_default_for(cls, data: Cache) -> bool:
        return data.events is not None

    @staticmethod
    def table(results: dict[str, Json], title: str) -> Table:
        return situations_table(results, title)

    def trained(self) -> dict[str, Tensor]:
        return dict(self.head.named_parameters())

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        self.head.train()
        for clips in self._batches(epoch)[skip:]:
            events, verbs, vectors = self.train.run(self.head, clips)
            loss = F.cross_entropy(verbs, self.runtime.send(self.verb_of[events]))
            if captions := [role.text for event in events for role in self.train.told[event][0].roles]:
                loss = loss + self.head.caption_loss(vectors, captions)
            yield loss

    def validate(self) -> Json:
        return self.val.score(self.val.predict(self.head))

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        header = {"spec": asdict(self.spec), "vocabulary": asdict(self.head.vocabulary)}
        header |= {"shape": self.train.shape, "features": self.features, "features_of": describe_model(self.val.cache)}
        return dump_tensors(FORMAT, header | {"origin": self.plan.origin(epoch)}, tensors)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        how = self.plan.training
        return shuffled_batches(len(self.train.tokens), how.batch_size, how.seed, epoch, how.drop_last)
