"""A cache's events: where each lies among the clips, and its features."""

import json

import numpy as np
import pandas as pd

from ..common.errors import UserError
from ..manifests.event_places import event_places
from ..manifests.events import Event
from .contents import Cache

NESTED = ("roles", "votes")  # stored as JSON text


def stored_events(events: pd.DataFrame) -> pd.DataFrame:
    nested = {name: [json.dumps(list(items)) for items in events[name]] for name in NESTED}
    return events.assign(**nested).drop(columns=["video_id", "split"])


def annotations(cache: Cache) -> list[list[Event]]:
    """For each query, which is an event, what each annotator said of it."""
    table = _events(cache).assign(**{name: _events(cache)[name].map(json.loads) for name in NESTED})
    told = [[] for _ in cache.queries.video]
    for query, row in zip(table.groupby(["video", "event"], sort=False).ngroup(), table.to_dict("records")):
        told[query].append(Event.from_row(row))
    return told


def places_in(cache: Cache) -> tuple[np.ndarray, np.ndarray]:
    _events(cache)
    return event_places(cache.queries.video, cache.clips.video, cache.data.event_slots or 1)


def event_frames(cache: Cache, clips: slice = slice(None)) -> np.ndarray:
    """Unit frame embeddings [C,slots,F,D]."""
    frames = cache.clips.embeddings[clips]
    return frames.reshape(len(frames), cache.data.event_slots, -1, frames.shape[-1])


def _events(cache: Cache) -> pd.DataFrame:
    if cache.events is None:
        raise UserError(f"{cache.path} has no events. Build it from a dataset with roles, such as vidsitu.")
    return cache.events
