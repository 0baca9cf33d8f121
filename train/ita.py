"""ITA's recipe: a batch is some clips with all their queries, scored by their best frames."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..cache.contents import Cache
from ..common.console import say
from ..common.errors import UserError
from ..common.formats import Json
from ..eval.gallery import Gallery
from ..eval.videos import retrieval
from ..model.adapter import Adapter
from ..model.losses import Embedded, Loss, ita_loss
from ..model.runtime import Runtime
from ..model.scores import clip_scores
from ..prep.dataset import Split
from ..prep.loader import Batch, Pick, jittered, shuffled_batches, stream
from .plan import ITASettings, Plan
from .recipe import CLIPRecipe
from .world import World

AUTHORS_FRAME_RATE = 3


class ITARecipe(CLIPRecipe):
    def __init__(
        self,
        plan: Plan,
        train: Split,
        val: Split,
        runtime: Runtime,
        world: World,
        base: Adapter | None = None,
        loss: Loss | None = None,
    ) -> None:
        self.train, self.loss_of, self.queries_of = train, loss or ita_loss, queries_by_clip(train)
        self.clips = np.flatnonzero(list(map(len, self.queries_of)))
        if len(self.clips) < 2:
            raise UserError(f"{train.dataset.folder} has under two training clips with a query. Add some.")
        super().__init__(plan, val, runtime, world, base, frames=train.dataset.sampling.frames)
        self.steps_an_epoch = len(self._batches(epoch=1))
        self.tokens, cut = self.model.tokenize(train.queries["text"].tolist())
        if cut:
            say(f"{cut:,} training queries are longer than {self.model.spec.max_tokens} tokens, and are cut.")
        self.expect(train)

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        batches, seed = self._batches(epoch)[skip:], (self.training.seed, epoch)
        pick = jittered(self.train.dataset.sampling.frames, *seed)
        if self.plan.part(ITASettings).segments == "authors":
            pick = as_the_authors_draw(self.train, *seed)
        mine = [self.world.shares(batch)[self.world.rank] for batch in batches]
        return map(self.loss, batches, stream(self.train, mine, pick, self.runtime.allocate))

    def loss(self, clips: np.ndarray, mine: Batch) -> Tensor:
        """Of a whole batch, of which this rank has loaded its share."""
        model, world, per_clip = self.model, self.world, [self.queries_of[clip] for clip in clips]
        rows, query_clip = np.concatenate(per_clip), np.repeat(np.arange(len(clips)), list(map(len, per_clip)))
        my_rows = world.shares(rows)[world.rank]
        frames = model.encode_frames(mine.frames) if len(mine.clips) else self.nothing(mine.times.shape[1])
        queries = model.encode_text([self.tokens[row] for row in my_rows]) if len(my_rows) else self.nothing()

        clip_counts, query_counts = ([len(share) for share in world.shares(each)] for each in (clips, rows))
        frames, queries = F.normalize(world.gather(frames, clip_counts), dim=-1), world.gather(queries, query_counts)
        lengths = frames.shape[1] - self.train.padding[clips]
        logits = clip_scores(queries, frames, [model.spec.scoring], lengths)[0] * model.logit_scale
        if len(set(rows)) < len(rows):  # a moment that two clips hold is no negative for either
            holds = np.stack([np.isin(rows, own) for own in per_clip], axis=1)
            holds[range(len(rows)), query_clip] = False
            logits = logits.masked_fill(self.runtime.send(holds), -torch.inf)
        times = world.gather(self.runtime.send(mine.times), clip_counts)
        query_video, windows = self.runtime.send(query_clip), self.runtime.send(self.train.windows[rows])
        return self.loss_of(Embedded(queries, frames, query_video, times, windows, logits, model.logit_scale))

    def score(self, cache: Cache) -> Json:
        return retrieval(Gallery(cache, device=str(self.runtime.device)), intervals=False)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        how = self.training
        return [
            self.clips[rows]
            for rows in shuffled_batches(len(self.clips), how.batch_size, how.seed, epoch, how.drop_last)
        ]


def queries_by_clip(split: Split) -> list[np.ndarray]:
    """A video's only clip has all its queries. Of several, each has those whose moment it holds a fair part of."""
    of_video, spans = split.queries.groupby("video").indices, split.clips[["start", "end"]].to_numpy()
    queries, untimed = [], 0
    for video, clips in sorted(split.clips.groupby("video").indices.items()):
        rows = np.asarray(of_video.get(video, []), int)
        if len(clips) == 1:
            queries.append(rows)
            continue
        starts, ends = np.moveaxis(split.windows[rows, None], -1, 0)
        overlap = np.nansum((np.minimum(ends, spans[clips, 1:]) - np.maximum(starts, spans[clips, :1])).clip(0), -1)
        most = overlap.max(1, keepdims=True, initial=0)
        queries += [rows[held] for held in ((overlap > 0) & (overlap >= most / 2)).T]
        untimed += int((most == 0).sum())
    if untimed:
        say(f"{untimed:,} training queries have no moment to place them in a clip, and are left out.")
    return queries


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
