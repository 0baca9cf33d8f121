"""The recipe for a dense captioning head: a video's events and their sentences, from cached features."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...cache.contents import Cache
from ...cache.provenance import describe_model
from ...common.errors import UserError
from ...common.extras import need
from ...common.formats import Json
from ...dataset.loader import shuffled_batches
from ...eval.caption_head import predict, resampled
from ...eval.official import activitynet
from ...eval.tables import Table
from ...eval.truth import Truth
from ...model.dense_captions import FORMAT, FRAMES, CaptionHead, CaptionSpec, Guess
from ...model.device import places_of
from ...model.tensors import Tensors, dump_tensors
from ..recipe import Recipe, Setup

SPAN, CONFIDENCE, CAPTION, COUNT = 4.0, 2.0, 2.0, 0.5  # the losses' weights; the first two also in matching
WARPS, MOST_WARP = 4, 2.0  # stretches of a video, each played up to so many times faster or slower
SMALL_STEPS, VIDEOS_FOR_THE_CENTRE = 1200, 256
Events = dict[tuple[float, ...], list[str]]  # a video's spans as shares of it, each with all that was said of it


class Captions(Recipe):
    name, on_caches, criterion = "captions", True, "CIDEr"
    parts = (CaptionSpec,)
    defaults: ClassVar[Json] = {"lr": 5e-5, "batch_size": 4, "epochs": 30, "weight_decay": 1e-4}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.train: Cache = setup.trains[0]
        self.val: Cache = setup.val
        self.spec, self.events = self.plan.part(CaptionSpec), _events_of(self.train)
        self.videos = np.array(sorted(self.events))
        if len(self.videos) < 2:
            raise UserError(
                f"{self.train.path} has under two videos with a moment. Give its queries start and end times."
            )
        sentences = (text for events in self.events.values() for texts in events.values() for text in texts)
        words = sorted({word for sentence in sentences for word in sentence.split()})
        self.head = CaptionHead(self.spec, words, self.train.clips.embeddings.shape[2]).to(self.runtime.device)
        sample = self.videos[:: math.ceil(len(self.videos) / VIDEOS_FOR_THE_CENTRE)]
        self.head.centre.copy_(resampled(self.train, sample).mean((0, 1)))
        self.assign = need("scipy.optimize", "captions").linear_sum_assignment
        self.steps_an_epoch = len(self._batches(epoch=1))

    @classmethod
    def for_small_collections(cls, videos: int, frames: int) -> Json:
        """A narrower head that learns faster, and about as many steps however few the videos are."""
        return {
            "width": 128,
            "lr": 1e-3,
            "batch_size": 8,
            "epochs": min(200, max(30, SMALL_STEPS * 8 // max(1, videos))),
        }

    @staticmethod
    def table(results: dict[str, Json], title: str) -> Table:
        names = ["Recall", "Precision", "CIDEr"]
        rows = [[label, *map(result.get, names)] for label, result in results.items()]
        return Table([title, *names], rows, ["Each is a mean over IoU 0.3, 0.5, 0.7 and 0.9."])

    def trained(self) -> dict[str, Tensor]:
        return self.head.state_dict(keep_vars=True)

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        self.head.train()
        for videos in self._batches(epoch)[skip:]:
            frames, events = zip(*map(_warped, resampled(self.train, videos), (self.events[video] for video in videos)))
            spans = [torch.from_numpy(np.array(list(each), np.float32)) for each in events]
            content, guesses = self.head(torch.stack(frames).to(self.runtime.device, non_blocking=True))
            matchings = [self._matched(guess, spans) for guess in guesses]
            loss = torch.stack(
                [_event_loss(guess, *matching[:2], spans) for guess, matching in zip(guesses, matchings)]
            ).sum()
            matched, targets, chosen = matchings[-1]
            said = [list(each.values())[number] for each, numbers in zip(events, chosen) for number in numbers]
            sentences = [texts[int(torch.randint(len(texts), ()))] for texts in said]
            subjects = self.head.subjects(content, guesses[-1].events, targets)[places_of(matched, content.device)]
            yield loss + CAPTION * self.head.caption_loss(subjects, sentences)

    @torch.no_grad()
    def _matched(self, guess: Guess, spans: list[Tensor]) -> tuple[Tensor, Tensor, list[np.ndarray]]:
        """Which queries [V,E] have a true event, its span [V,E,2], and for each video those events' numbers.

        scipy matches on the CPU, so a step must wait for a GPU here. Only the spans go back to it.
        """
        logits, guessed = guess.confidence.cpu(), guess.spans.cpu()
        matched, targets, chosen = torch.zeros_like(logits, dtype=torch.bool), torch.zeros_like(guessed), []
        doubt = focal_loss(logits, ~matched) - focal_loss(logits, matched)  # what being matched would cost a query
        for row, true in enumerate(spans):
            costs = CONFIDENCE * doubt[row, :, None] - SPAN * generalised_iou(guessed[row, :, None], true)
            queries, events = self.assign(costs.nan_to_num().numpy())
            matched[row, queries], targets[row, queries] = True, true[events]
            chosen.append(events)
        return matched, targets.to(guess.spans.device, non_blocking=True), chosen

    def validate(self) -> Json:
        result = activitynet.metrics(predict(self.head, self.val), Truth.of_cache(self.val), every=False)
        return {name: result[name] for name in ("Recall", "Precision", "CIDEr")}

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        header = {"spec": asdict(self.spec), "words": self.head.known_words, "width": len(self.head.centre)}
        header |= {"features": self.val.about.fingerprints["model"], "features_of": describe_model(self.val)}
        origin = self.plan.origin(epoch) | self.picked_on(self.val.data.dataset)
        return dump_tensors(FORMAT, header | {"origin": origin, "videos": " ".join(self.train.contents or [])}, tensors)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        how = self.training
        return [
            self.videos[rows]
            for rows in shuffled_batches(len(self.videos), how.batch_size, how.seed, epoch, how.drop_last)
        ]


def _events_of(cache: Cache) -> dict[int, Events]:
    events: defaultdict[int, Events] = defaultdict(dict)
    for video, (duration, true) in enumerate(
        zip(cache.videos["duration"], activitynet.true_events(Truth.of_cache(cache)))
    ):
        for start, end, sentence in true:
            events[video].setdefault((start / duration, end / duration), []).append(activitynet.words(sentence))
    return dict(events)


def _warped(frames: Tensor, events: Events) -> tuple[Tensor, Events]:
    """The video at an uneven speed, so that a head cannot learn by heart where each one's events lie."""
    shown = np.linspace(0, 1, WARPS + 1)
    lengths = MOST_WARP ** (2 * torch.rand(WARPS).numpy() - 1)
    source = np.append(np.zeros(1), lengths.cumsum() / lengths.sum())
    rows = (FRAMES * np.interp((np.arange(FRAMES) + 0.5) / FRAMES, shown, source)).astype(int).tolist()
    return frames[rows], {tuple(np.interp(span, source, shown).tolist()): texts for span, texts in events.items()}


def generalised_iou(one: Tensor, other: Tensor) -> Tensor:
    """In one dimension it is the overlap over the hull, where the overlap of spans that lie apart is negative."""
    low, high = torch.minimum(one, other), torch.maximum(one, other)
    return (low[..., 1] - high[..., 0]) / (high[..., 1] - low[..., 0])


def focal_loss(logits: Tensor, right: Tensor) -> Tensor:
    """Of each logit, with the usual alpha of 0.25 and gamma of 2."""
    margins = torch.where(right, logits, -logits)
    return torch.where(right, 0.25, 0.75) * (-margins).sigmoid() ** 2 * -F.logsigmoid(margins)


def _event_loss(guess: Guess, matched: Tensor, targets: Tensor, spans: list[Tensor]) -> Tensor:
    places = places_of(matched, targets.device)
    counts = torch.tensor([len(true) for true in spans]).clamp(max=matched.shape[1])
    matched, counts = (each.to(targets.device, non_blocking=True) for each in (matched, counts))
    misses = (1 - generalised_iou(guess.spans[places], targets[places])).sum()
    doubts = focal_loss(guess.confidence, matched).sum()
    return (SPAN * misses + CONFIDENCE * doubts) / matched.sum() + COUNT * F.cross_entropy(guess.counter, counts)
