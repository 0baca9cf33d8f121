"""One annotation as a file gives it, and the parsing of its fields, shared by every format."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..common.errors import UserError
from .events import Event, parse_roles
from .times import FRAMES, parse_frame_rate, parse_seconds, split_pairs

MAX_QUERY_CHARACTERS = 10_000

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass
class Record:
    where: str  # the file and line, for messages
    video_id: str  # empty where a test set keeps a query's video secret
    text: str  # empty where such a set only lists a video
    windows: list[list[float]] = field(default_factory=list)
    duration: float | None = None
    query_id: str | None = None
    split: str | None = None
    type: str | None = None
    false_text: str | None = None  # a caption that a model should like less
    saliency: list[list[int]] | None = None  # for each 2 s that was rated: its number, then the annotators' ratings
    other_captions: str | None = None  # of its video, by other annotators: JSON rows of start, end and text
    event: Event | None = None
    file: str = ""  # that it was read from
    frame_rate: float | None = None  # as annotated, while its times may yet prove to be frame numbers
    was_in_frames: bool = False
    drawn: bool = False  # whether prvr chose its split
    remark: str | None = None  # what results must say of its split


def make_record(where: str, units: Mapping[str, str] | None = None, **fields: Any) -> Record:
    """Check and convert raw values. `units` has those of any times that are not in seconds."""
    given = {name: value for name, value in fields.items() if value is not None and str(value).strip()}
    for name in ("video", "query_id"):  # pandas writes whole numbers as 7.0 once a column has had a gap
        if isinstance(given.get(name), float) and given[name].is_integer():
            given[name] = int(given[name])
    if not isinstance(given.get("video"), str | int):
        raise UserError(f"{where}: no video is named. Give each query a 'video' (or 'vid_name').")
    event = _event(where, given) if "roles" in given else None
    if not isinstance(text := (event.prompt or event.template()) if event else given.get("text"), str):
        raise UserError(f"{where}: the query is empty or is not text. Write a 'text' (or 'desc'), or remove it.")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise UserError(f"{where}: the query has over {MAX_QUERY_CHARACTERS:,} characters. Shorten it.")
    names = {name: str(given[name]).strip() for name in ("video", "query_id", "type", "split") if name in given}
    if re.search("[\0\ud800-\udfff]", "".join([text, *names.values()])):
        raise UserError(f"{where}: there is a NUL or half of a surrogate pair in it. Remove that character.")
    if "split" in names and names["split"].lower() not in SPLIT_WORDS:
        raise UserError(f"{where}: '{names['split']}' is not a split. Use train, val or test.")
    units, rate = units or {}, parse_frame_rate(where, given["fps"]) if "fps" in given else None

    def seconds(name: str, value: object) -> float:
        return parse_seconds(where, value, units.get(name, "s"), rate)

    return Record(
        where,
        video_id=names["video"],
        text=text,
        windows=_windows(where, given, seconds),
        duration=seconds("duration", given["duration"]) or None if "duration" in given else None,
        query_id=names.get("query_id"),
        split=SPLIT_WORDS.get(names.get("split", "").lower()),
        type=names.get("type"),
        saliency=_saliency(where, given) if {"saliency", "rated_clips"} <= given.keys() else None,
        event=event,
        frame_rate=rate if units.get("start", "s") == "s" else None,
        was_in_frames=units.get("start") == FRAMES,
    )


def _saliency(where: str, given: dict[str, Any]) -> list[list[int]]:
    try:
        rated = zip(given["rated_clips"], given["saliency"], strict=True)
        return [[int(clip), int(first), int(second), int(third)] for clip, (first, second, third) in rated]
    except TypeError, ValueError:
        raise UserError(f"{where}: give three saliency_scores for each of the relevant_clip_ids.") from None


def _event(where: str, given: dict[str, Any]) -> Event:
    match {"prompt": "", "verb_id": given.get("verb"), "votes": [], "annotator": 0} | given:
        case {
            "verb": str(verb),
            "roles": dict(roles),
            "prompt": str(prompt),
            "verb_id": str(verb_id),
            "votes": list(votes),
            "annotator": int(annotator),
        } if all(isinstance(text, str) for text in (*roles.values(), *votes)) and 0 <= annotator < 1000:
            return Event(verb.strip(), parse_roles(roles), verb_id.strip(), votes, annotator, prompt or None)
    raise UserError(f'{where}: this is not an event. Write "verb": "walk", "roles": {{"walker": "a man"}}.')


def _windows(where: str, given: dict[str, Any], seconds: Callable[[str, object], float]) -> list[list[float]]:
    if ("start" in given) != ("end" in given or "length" in given):
        raise UserError(f"{where}: a moment needs both a start and an end. Give both, or neither.")
    if "start" in given:
        start = seconds("start", given["start"])
        return [[start, seconds("end", given["end"]) if "end" in given else start + seconds("length", given["length"])]]
    pairs = given.get("windows", [])
    if isinstance(pairs, str) and (split := split_pairs(pairs)) is not None:
        pairs = split
    if isinstance(pairs, list) and pairs and not isinstance(pairs[0], list):
        pairs = [pairs]
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise UserError(f"{where}: {str(pairs)[:60]} is not a moment. Write [start, end], or a list of those.")
    return [[seconds("windows", time) for time in pair] for pair in pairs]
