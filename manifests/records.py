"""One annotation as a file gives it, and the parsing of its fields, shared by every format."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from ..common.errors import UserError
from .events import Event, parse_roles

MAX_QUERY_CHARACTERS = 10_000

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}

# What each field is called in the wild, in lower case with underscores.
FIELD_NAMES = {
    "video": ("vid_name", "video", "video_id", "vid", "video_name", "file", "filename", "file_name", "path"),
    "text": ("desc", "text", "query", "caption", "sentence", "description"),
    "query_id": ("desc_id", "query_id", "qid"),
    "windows": ("ts", "windows", "relevant_windows"),
    "start": ("start", "start_time", "start_s", "start_sec", "start_seconds", "time_start", "begin"),
    "end": ("end", "end_time", "end_s", "end_sec", "end_seconds", "time_end", "stop"),
    "duration": ("duration",),
    "split": ("split", "subset"),
    "type": ("type",),
    **{name: (name,) for name in ("verb", "roles", "prompt", "verb_id", "votes", "annotator")},
}


@dataclass
class Record:
    where: str  # the file and line, for messages
    video_id: str
    text: str
    windows: list[list[float]] = field(default_factory=list)
    duration: float | None = None
    query_id: str | None = None
    split: str | None = None
    type: str | None = None
    false_text: str | None = None  # a caption that a model should like less
    event: Event | None = None


def find_fields(names: list[str]) -> dict[str, str]:
    """Map our field names to the ones that a file uses for them."""
    spelled = {re.sub(r"[\W_]+", "_", name.lower()).strip("_"): name for name in names}
    return {
        ours: spelled[theirs]
        for ours, choices in FIELD_NAMES.items()
        if (theirs := next((choice for choice in choices if choice in spelled), None))
    }


def make_record(where: str, **fields: Any) -> Record:
    """Check and convert raw values, keyed by the names in FIELD_NAMES."""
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
    return Record(
        where,
        video_id=names["video"],
        text=text,
        windows=_windows(where, given),
        duration=parse_seconds(where, given.get("duration", 0)) or None,
        query_id=names.get("query_id"),
        split=SPLIT_WORDS.get(names.get("split", "").lower()),
        type=names.get("type"),
        event=event,
    )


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


def _windows(where: str, given: dict[str, Any]) -> list[list[float]]:
    if ("start" in given) != ("end" in given):
        raise UserError(f"{where}: a moment needs both a start and an end. Give both, or neither.")
    pairs = [given["start"], given["end"]] if "start" in given else given.get("windows", [])
    if isinstance(pairs, list) and pairs and not isinstance(pairs[0], list):
        pairs = [pairs]
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise UserError(f"{where}: {str(pairs)[:60]} is not a moment. Write [start, end], or a list of those.")
    return [[parse_seconds(where, time) for time in pair] for pair in pairs]


def parse_seconds(where: str, value: object) -> float:
    """Read 65.5, 1:05.5 or 00:01:05.5."""
    text = str(value).strip()
    try:
        if re.fullmatch(r"\d+(:[0-5]?\d){1,2}(\.\d+)?", text):
            seconds = sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
        else:
            seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise UserError(f"{where}: '{text[:60]}' is not a time. Write seconds (65.5), 1:05.5 or 00:01:05.5.")
    return seconds
