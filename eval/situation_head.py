"""Run a situation head over a cache's events."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..cache.build import CacheOrPath
from ..cache.contents import Cache
from ..cache.events import annotations, event_frames, places_in
from ..cache.provenance import describe_model
from ..common.console import progress
from ..common.errors import UserError
from ..common.files import write_result
from ..common.formats import Json
from ..manifests.event_places import present_events
from ..model.device import pick_device, places_of
from ..model.situations import SituationHead, load_head
from .fitness import fit_to_score
from .role_metrics import Prediction, role_metrics, verb_metrics
from .tables import Result, situations_table

CLIPS_A_BATCH = 64


class EventFeatures:
    """A cache's events, as a head takes them. Without a contextualizer, an event's token is its mean frame."""

    def __init__(self, cache: Cache) -> None:
        self.cache, self.told = cache, annotations(cache)
        self.clip, self.slot = places_in(cache)
        self.present = present_events(self.clip, self.slot, cache.data.event_slots or 1)
        frames = event_frames(cache)
        frames = frames * cache.clips.norms.reshape(*frames.shape[:3], 1).astype(np.float16)
        tokens = frames.mean(2) if cache.clips.event_tokens is None else cache.clips.event_tokens[:]
        self.tokens = np.concatenate([tokens[:, :, None], frames], 2)
        self.event = np.full(self.present.shape, -1)
        self.event[self.clip, self.slot] = range(len(self.told))
        self.shape = [frames.shape[3], frames.shape[2]]  # width, and frames an event

    def run(self, head: SituationHead, clips: np.ndarray) -> tuple[np.ndarray, Tensor, Tensor]:
        """These clips' events, their verb logits, and a vector for each role that the first annotator gave them."""
        events, ids = self.event[clips][self.present[clips]], {r: n for n, r in enumerate(head.vocabulary.roles, 1)}
        asked = [[ids.get(role.role, 0) for role in self.told[event][0].roles] for event in events]
        most = max(1, *map(len, asked))
        roles = np.full((len(clips), self.present.shape[1], most), -1)
        roles[self.present[clips]] = [row + [-1] * (most - len(row)) for row in asked]
        inputs = (self.tokens[clips].astype(np.float32), self.present[clips], roles)
        tokens, present, roles = map(torch.from_numpy, inputs)
        device = head.words.device
        verbs, vectors = head(*(x.to(device, non_blocking=True) for x in (tokens, present, roles)))
        return events, verbs[places_of(present, device)], vectors[places_of(roles >= 0, device)]

    @torch.no_grad()
    def predict(self, head: SituationHead) -> list[Prediction]:
        head.eval()
        predictions = {}
        with progress("Captioning", count := len(self.tokens)) as advance:
            for clips in np.split(np.arange(count), range(CLIPS_A_BATCH, count, CLIPS_A_BATCH)):
                events, verbs, vectors = self.run(head, clips)
                captions = iter(head.caption(vectors))
                for event, best in zip(events, verbs.topk(min(5, verbs.shape[1])).indices.tolist()):
                    roles = {role.role: next(captions) for role in self.told[event][0].roles}
                    predictions[event] = Prediction([head.vocabulary.verbs[verb] for verb in best], roles)
                advance(len(clips))
        return [predictions[event] for event in range(len(self.told))]

    def score(self, predictions: list[Prediction]) -> Json:
        metrics = verb_metrics(predictions, self.told) | role_metrics(predictions, self.told)
        return metrics | {"events": len(predictions)}


def situations(
    cache: CacheOrPath, head: str | Path, out: str | Path | None = None, device: str | None = None
) -> Result:
    """Score a head, and with `out` write each event's predicted verbs and roles as JSON lines."""
    cache = fit_to_score(cache)
    data, (model, header) = EventFeatures(cache), load_head(Path(head))
    if (header["features"], header["shape"]) != (cache.about.fingerprints["model"], data.shape):
        raise UserError(
            f"{head} was trained on {header['shape'][1]} frames an event of {header['features_of']}, and {cache.path} "
            f"has {data.shape[1]} of {describe_model(cache)}. Build the cache with the head's model."
        )
    predictions = data.predict(model.to(pick_device(device)))
    if out:
        ids, lines = cache.videos["id"].to_numpy()[cache.queries.video], []
        places = cache.events.drop_duplicates(["video", "event"]) if cache.events is not None else {}
        for video, start, end, each in zip(ids, places["start"], places["end"], predictions):
            row = {"video": video, "start": start, "end": end, "verb": each.verbs[0], "top_verbs": each.verbs}
            lines.append(json.dumps(row | {"roles": each.roles, "labels": "model-labelled"}) + "\n")
        write_result(Path(out), "".join(lines).encode(), '"top_verbs"')
    name = f"{head}, epoch {header['origin']['epoch']} of {header['origin']['epochs']}"
    result = data.score(predictions) | {"head": name}
    return Result(result, situations_table({f"{result['events']:,} events": result}))
