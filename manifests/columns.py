"""Which of a table's columns holds what."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..common.errors import UserError
from .records import SPLIT_WORDS
from .times import FRAMES, SECONDS_IN, split_pairs

Row = dict[str, Any]

# Each field's names, in lower case without marks: the documented ones, then usual ones, then rare ones.
NAMES = {
    "video": [
        "video vidname",
        "videoid vid videoname file filename path filepath videofile videopath videofilename",
        "clip clipid clipname youtubeid",
    ],
    "text": ["text", "desc query caption sentence description narration", "captions querytext annotation"],
    "query_id": ["queryid descid", "qid", "annotationid narrationid captionid sentenceid"],
    "windows": ["ts", "windows relevantwindows", "timestamps timestamp time timerange segment segments span moment"],
    "split": ["split", "subset", "set partition phase datasplit splitname"],
    "saliency": ["", "saliencyscores"],
    "rated_clips": ["", "relevantclipids"],
    "fps": ["fps", "framerate framespersecond videofps"],
    **{name: [name.replace("_", "")] for name in ("type", "verb", "roles", "prompt", "verb_id", "votes", "annotator")},
}
EVENT_FIELDS = {"verb", "prompt", "verb_id", "votes", "annotator"}  # these mean nothing without roles
DOCUMENTED, USUAL, RARE = range(3)

# A time column's name is one of these, and any of the other words or a unit.
TIME_WORDS = {
    **dict.fromkeys(["start", "starts", "begin", "from", "onset"], "start"),
    **dict.fromkeys(["end", "ends", "stop", "finish", "to", "until"], "end"),
    **dict.fromkeys(["duration", "dur"], "duration"),
}
RARE_TIME_WORDS = {"in": "start", "out": "end", "offset": "end"}
OTHER_WORDS = {"time", "timestamp", "timecode", "stamp", "code", "tc", "ts", "t", "at", "in", "point", "hh", "mm", "ss"}
OTHER_WORDS |= {"video", "clip", "segment", "moment", "event", "action", "number", "index", "idx", "offset"}
UNITS = {**{word: word for word in SECONDS_IN}, "frame": FRAMES, "frames": FRAMES}

_starts_with_a_digit = re.compile(r"\s*-?[\d.]").match
FITS: dict[str, Callable[[Any], object]] = {
    "split": lambda value: str(value).strip().lower() in SPLIT_WORDS,
    "windows": lambda value: isinstance(value, list) or split_pairs(str(value)),
    **dict.fromkeys(["saliency", "rated_clips"], lambda value: isinstance(value, list)),
    **dict.fromkeys(["start", "end", "duration"], lambda value: _starts_with_a_digit(str(value))),
}


@dataclass(frozen=True)
class Column:
    name: str  # as the file spells it
    field: str
    rank: int
    unit: str = "s"


def recognise(name: str) -> Column | None:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:100]).lower())
    for field, ranks in NAMES.items():
        for rank, names in enumerate(ranks):
            if "".join(words) in names.split():
                return Column(name, field, rank)
    words = [part for word in words for part in re.sub(r"^(start|end|stop)(?=time|frame|sec)", r"\1 ", word).split()]
    for meanings, rank in ((TIME_WORDS, USUAL), (RARE_TIME_WORDS, RARE)):
        named = [word for word in words if word in meanings]
        if len(named) == 1 and set(words) <= {*named, *OTHER_WORDS, *UNITS}:
            unit = next((UNITS[word] for word in reversed(words) if word in UNITS), "s")
            rank = DOCUMENTED if words == [meanings[named[0]]] else rank + (unit == FRAMES)
            return Column(name, meanings[named[0]], rank, unit)
    return None


def is_header(names: Sequence[str]) -> bool:
    return {"video", "text"} <= {column.field for column in map(recognise, names) if column}


def choose_columns(where: str, rows: Sequence[Row]) -> dict[str, Column]:
    """The column for each field that these rows have. Where two could be meant, it asks."""
    candidates: defaultdict[str, list[Column]] = defaultdict(list)
    for column in filter(None, map(recognise, rows[0])):
        if column.rank == DOCUMENTED or _fits(column, rows):
            candidates[column.field].append(column)
    if "start" in candidates and "end" in candidates:
        candidates.pop("windows", None)
    for field in EVENT_FIELDS if "roles" not in candidates else ["text"]:
        candidates.pop(field, None)
    return {field: _pick(where, columns, rows) for field, columns in candidates.items()}


def _fits(column: Column, rows: Sequence[Row]) -> bool:
    """A name that is only a guess, such as 'set' or 'from', must be borne out by a cell. The others are then errors."""
    cells = [row[column.name] for row in rows if row[column.name] is not None and str(row[column.name]).strip()]
    return any(map(FITS.get(column.field, str), cells))


def _pick(where: str, columns: list[Column], rows: Sequence[Row]) -> Column:
    cells = {column: [str(row[column.name]).strip() for row in rows] for column in columns}
    best = [column for column in columns if column.rank == min(each.rank for each in columns)]
    if columns[0].field == "video":
        fullness = {column: max(map(_fullness, cells[column])) for column in columns}
        fullest = [column for column in columns if fullness[column] == max(fullness.values())]
        tells_apart = any(fullness[fullest[0]]) and len(set(cells[fullest[0]])) > len(set(cells[best[0]]))
        best = fullest if tells_apart or (best[0].rank == USUAL and any(fullness[fullest[0]])) else best
    if "vid_name" in rows[0]:  # in TVR's form, 'desc' is the documented name
        best = [column for column in best if column.name == "desc"] or best
    if others := [column for column in best if cells[column] != cells[best[0]]]:
        field = best[0].field
        raise UserError(
            f"{where}: both '{best[0].name}' and '{others[0].name}' could be the {field}. "
            f"Which is it? Call that one '{field}', and the other something else."
        )
    return best[0]


def _fullness(name: str) -> tuple[bool, int]:
    """A file's name says more than an id, and a path more than a name."""
    is_file = "://" not in name and bool(re.search(r"\.\d?[A-Za-z]\w{1,3}$", name))
    return is_file, len(re.findall(r"[/\\]", name)) if is_file else 0
