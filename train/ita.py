"""ITA's recipe: a batch is some videos with all their queries, scored by their best frames."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..cache.encode import encode_split
from ..common.console import say
from ..common.errors import UserError
from ..common.formats import Json
from ..eval.gallery import Gallery
from ..eval.videos import retrieval
from ..model.adapter import Adapter, Tensors
from ..model.clip import VideoCLIP
from ..model.losses import retrieval_losses
from ..model.runtime import Runtime
from ..model.scores import clip_scores
from ..model.spec import ModelSpec, plain_clip
from ..prep.dataset import Split
from ..prep.loader import Batch, shuffled_batches, stream
from .settings import Training


class ITARecipe:
    criterion = "SumR"

    def __init__(self, spec: ModelSpec, training: Training, train: Split, val: Split, runtime: Runtime) -> None:
        if len(train.clips) < 2:
            raise UserError(f"{train.dataset.folder} has one training video. Contrast takes at least two.")
        self.training, self.train, self.val, self.runtime = training, train, val, runtime
        self.model = VideoCLIP(spec).place(runtime)
        self.steps_an_epoch = len(self._batches(epoch=1))
        self.tokens, cut = self.model.tokenize(train.queries["text"].tolist())
        if cut:
            say(f"{cut:,} training queries are longer than {spec.max_tokens} tokens, and are cut.")
        by_video = train.queries.groupby("video").indices
        self.queries_of = [by_video[video] for video in train.clips["video"]]
        frames = train.dataset.sampling.frames * training.epochs * (2 * len(train.clips) + len(val.clips))
        runtime.compile_if_worthwhile(self.model.image, frames)

    def trained(self) -> dict[str, nn.Parameter]:
        return self.model.trained()

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        batches = self._batches(epoch)[skip:]
        return map(self.loss, stream(self.train, batches, (self.training.seed, epoch), self.runtime.allocate))

    def loss(self, batch: Batch) -> Tensor:
        rows = [self.queries_of[clip] for clip in batch.clips]
        query_clip = torch.from_numpy(np.repeat(np.arange(len(rows)), list(map(len, rows))))
        frames = F.normalize(self.model.encode_frames(batch.frames), dim=-1)
        queries = self.model.encode_text([self.tokens[row] for row in np.concatenate(rows)])
        logits = clip_scores(queries, frames, [self.model.spec.scoring])[0] * self.model.logit_scale
        text_to_video, video_to_text = retrieval_losses(logits, query_clip.to(logits.device, non_blocking=True))
        return (text_to_video + video_to_text) / 2

    def validate(self) -> Json:
        return self._score(self.model)

    def baseline(self) -> Json:
        return self._score(VideoCLIP(plain_clip(self.model.spec.backbone)).place(self.runtime))

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        return Adapter(self.model.spec, tensors, self.model.weights, epoch, self.training.epochs).dumps()

    def _score(self, model: VideoCLIP) -> Json:
        return retrieval(Gallery(encode_split(model, self.val), device=str(self.runtime.device)))

    def _batches(self, epoch: int) -> list[np.ndarray]:
        settings = self.training
        return shuffled_batches(len(self.train.clips), settings.batch_size, settings.seed, epoch, settings.drop_last)
