"""ITA's recipe: a batch is some videos with all their queries, scored by their best frames."""

from collections.abc import Iterator

import numpy as np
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
from ..model.losses import Embedded, Loss, ita_loss
from ..model.runtime import Runtime
from ..model.scores import clip_scores
from ..model.spec import plain_clip
from ..prep.dataset import Split
from ..prep.loader import Batch, Pick, jittered, shuffled_batches, stream
from .plan import Plan

AUTHORS_FRAME_RATE = 3


class ITARecipe:
    criterion = "SumR"

    def __init__(self, plan: Plan, train: Split, val: Split, runtime: Runtime, loss: Loss = ita_loss) -> None:
        if len(train.clips) < 2:
            raise UserError(f"{train.dataset.folder} has one training video. Contrast takes at least two.")
        spec, training = plan.spec, plan.training
        self.plan, self.train, self.val, self.runtime, self.loss_of = plan, train, val, runtime, loss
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
        segments, seed = self.train.dataset.sampling.frames, (self.plan.training.seed, epoch)
        pick = jittered(segments, *seed)
        if self.plan.training.segments == "authors":
            pick = as_the_authors_draw(self.train, *seed)
        return map(self.loss, stream(self.train, self._batches(epoch)[skip:], pick, self.runtime.allocate))

    def loss(self, batch: Batch) -> Tensor:
        model, per_clip = self.model, [self.queries_of[clip] for clip in batch.clips]
        rows, query_clip = np.concatenate(per_clip), np.repeat(np.arange(len(per_clip)), list(map(len, per_clip)))
        frames = F.normalize(model.encode_frames(batch.frames), dim=-1)
        queries = model.encode_text([self.tokens[row] for row in rows])
        logits = clip_scores(queries, frames, [model.spec.scoring])[0] * model.logit_scale
        labels = map(self.runtime.send, (query_clip, batch.times, self.train.windows[rows]))
        return self.loss_of(Embedded(queries, frames, *labels, logits=logits, scale=model.logit_scale))

    def validate(self) -> Json:
        return self._score(self.model)

    def baseline(self) -> Json:
        return self._score(VideoCLIP(plain_clip(self.model.spec.backbone)).place(self.runtime))

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        return Adapter(self.model.spec, tensors, self.model.weights, self.plan.origin(epoch)).dumps()

    def _score(self, model: VideoCLIP) -> Json:
        gallery = Gallery(encode_split(model, self.val), device=str(self.runtime.device))
        return retrieval(gallery, intervals=False)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        settings = self.plan.training
        return shuffled_batches(len(self.train.clips), settings.batch_size, settings.seed, epoch, settings.drop_last)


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
