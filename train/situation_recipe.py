"""The recipe for a situation head: verbs and role captions, from cached features."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..cache.contents import Cache
from ..cache.provenance import describe_model
from ..common.errors import UserError
from ..common.formats import Json
from ..eval.situation_head import Situations
from ..model.adapter import Tensors, dump_tensors
from ..model.runtime import Runtime
from ..model.situations import FORMAT, HeadSpec, SituationHead, Vocabulary
from ..prep.loader import shuffled_batches
from .plan import Plan
from .world import World


class SituationRecipe:
    criterion, keeps_last = "CIDEr", False
    weights: str | None = None

    def __init__(self, plan: Plan, train: Cache, val: Cache, runtime: Runtime) -> None:
        self.plan, self.runtime, self.world = plan, runtime, World()
        self.spec: Any = plan.part(HeadSpec)
        self.train, self.val = Situations(train), Situations(val)
        self.features = train.about["fingerprints"]["model"]
        if (self.features, self.train.shape) != (val.about["fingerprints"]["model"], self.val.shape):
            raise UserError(f"{train.path} and {val.path} differ in model or frames. Build both alike.")
        if set(train.videos["id"]) & set(val.videos["id"]):
            raise UserError(f"{train.path} and {val.path} share videos. Build the first with --split train.")
        events = [told[0] for told in self.train.told]
        roles = [role for event in events for role in event.roles]
        words = Counter(word for role in roles for word in role.text.split())
        verbs = sorted({event.verb_id for event in events})
        vocabulary = Vocabulary(verbs, sorted({role.role for role in roles}), sorted(words))
        self.verb_of = np.searchsorted(verbs, [event.verb_id for event in events])
        self.head = SituationHead(self.spec, vocabulary, *self.train.shape).to(runtime.device)
        self.steps_an_epoch = len(self._batches(epoch=1))

    def trained(self) -> dict[str, nn.Parameter]:
        return dict(self.head.named_parameters())

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        self.head.train()
        for step, clips in list(enumerate(self._batches(epoch)))[skip:]:
            torch.manual_seed(hash((self.plan.training.seed, epoch, step)))  # dropout, the same after a resume
            events, verbs, vectors = self.train.run(self.head, clips)
            loss = F.cross_entropy(verbs, self.runtime.send(self.verb_of[events]))
            if captions := [role.text for event in events for role in self.train.told[event][0].roles]:
                targets = self.head.targets(captions).to(vectors.device)
                loss = loss + F.cross_entropy(self.head.word_logits(vectors, targets[:, :-1]).mT, targets)
            yield loss

    def validate(self) -> Json:
        return self.val.score(self.val.predict(self.head))

    def baseline(self) -> Json:
        return {}

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        header = {"spec": asdict(self.spec), "vocabulary": asdict(self.head.vocabulary)}
        header |= {"shape": self.train.shape, "features": self.features, "features_of": describe_model(self.val.cache)}
        return dump_tensors(FORMAT, header | {"origin": self.plan.origin(epoch)}, tensors)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        how = self.plan.training
        return shuffled_batches(len(self.train.tokens), how.batch_size, how.seed, epoch, how.drop_last)
