"""A reader per annotation format. Each yields records, and leaves all repairs to the manifest."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..common.console import say
from ..common.errors import UserError
from ..common.files import read_lines, read_text, refuse_if_huge
from .records import Record, make_record
from .rows import read_rows
from .spreadsheet import read_delimited, read_workbook
from .times import FRAMES
from .units import from_frames

DIDEMO_SEGMENT_SECONDS = 5


def read_annotations(path: Path) -> list[Record]:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise UserError(f"{path} is not a kind of file that prvr reads. Save it as one of: {', '.join(READERS)}.")
    records = list(reader(path))
    if not records:
        raise UserError(f"{path} holds no queries. Check that it is the right file.")
    for record in records:
        record.file = str(path)
    return records


def read_jsonl(path: Path) -> list[Record]:
    """An object a line, with TVR's keys, QVHighlights' or our own."""
    return _from_objects(path, ((f"{path}, line {n}", parse_json(path, line, n)) for n, line in text_lines(path)))


def read_json(path: Path) -> Iterable[Record]:
    """ActivityNet Captions' object of videos, YouCook2's database of them, or a list of what JSONL has on each line."""
    content = parse_json(path, read_text(path))
    if isinstance(content, dict) and isinstance(content.get("database"), dict):
        return (record for video, entry in content["database"].items() for record in _from_database(path, video, entry))
    if isinstance(content, dict):
        return (record for video, entry in content.items() for record in _from_video(path, video, entry))
    items = enumerate(content if isinstance(content, list) else [content], 1)
    return _from_objects(path, ((f"{path}, item {number}", item) for number, item in items))


def read_parquet(path: Path) -> list[Record]:
    refuse_if_huge(path)
    try:
        rows = pq.read_table(path).to_pylist()
    except pa.ArrowException:
        raise UserError(f"{path} is damaged or is not a Parquet file. Save it again.") from None
    return _from_objects(path, ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1)))


def read_caption_lines(path: Path) -> Iterator[Record]:
    """MS-SL's `VIDEO#enc#N TEXT`, or Charades-STA's `VIDEO START END##TEXT`."""
    for number, line in text_lines(path):
        where = f"{path}, line {number}"
        if found := re.fullmatch(r"(([^\s#]+)#\S*)(\s.*)?", line):
            yield make_record(where, query_id=found[1], video=found[2], text=(found[3] or "")[1:])
        elif found := re.fullmatch(r"(\S+)\s+(\S+)\s+([^\s#]+)\s*##(.*)", line):
            yield make_record(where, video=found[1], start=found[2], end=found[3], text=found[4])
        else:
            raise UserError(
                f"{where}: expected 'VIDEO#enc#N TEXT' or 'VIDEO START END##TEXT'. "
                "If this is a table, name it .csv or .tsv."
            )


READERS = {
    ".jsonl": read_jsonl,
    ".json": read_json,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".xlsx": read_workbook,
    ".parquet": read_parquet,
    ".txt": read_caption_lines,
}


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    return ((number, line.lstrip().rstrip("\n")) for number, line in enumerate(read_lines(path), 1) if line.strip())


def parse_json(path: Path, text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise UserError(
            f"{path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). Mend it. "
            "A .jsonl file has an object a line, and a .json file one value."
        ) from None


def _from_objects(path: Path, items: Iterable[tuple[str, Any]]) -> list[Record]:
    rows = list(items)
    for where, item in rows:
        if not isinstance(item, dict):
            raise UserError(f'{where}: expected an object such as {{"video": "a", "text": "a dog runs"}}.')
    if rows and all({"times", "num_segments"} <= item.keys() for _, item in rows):
        say(f"{path} is in DiDeMo's form. Its 'times' count 5 s segments; 'ts' is the span that most annotators chose.")
        rows = [(where, _from_didemo(where, item)) for where, item in rows]
    return read_rows(path, rows)


def _from_didemo(where: str, item: dict[str, Any]) -> dict[str, Any]:
    try:
        first, last = Counter(map(tuple, item.pop("times"))).most_common(1)[0][0]
        return item | {"ts": [DIDEMO_SEGMENT_SECONDS * int(first), DIDEMO_SEGMENT_SECONDS * (int(last) + 1)]}
    except TypeError, ValueError, IndexError:
        raise UserError(
            f"{where}: 'times' must be pairs of a first and a last segment. Use DiDeMo's own file."
        ) from None


def _from_database(path: Path, video: str, entry: object) -> Iterator[Record]:
    match entry:
        case {"annotations": list(items), **rest} if all(isinstance(item, dict) for item in items):
            given = {"video": video, "duration": rest.get("duration"), "split": rest.get("subset")}
            for number, item in enumerate(items):
                where = f"{path}, {video}#{number}"
                yield make_record(where, text=item.get("sentence"), windows=item.get("segment"), **given)
        case _:
            raise UserError(f"{path}, {video}: give 'annotations', each with a 'segment' and a 'sentence'.")


def _from_video(path: Path, video: str, entry: object) -> Iterator[Record]:
    match entry:
        case {"sentences": list(texts), "timestamps": list(moments), **rest} if len(texts) == len(moments):
            # TACoS gives a video's length in frames, and its timestamps too.
            in_frames = "duration" not in rest and {"fps", "num_frames"} <= rest.keys()
            given = {"duration": rest.get("num_frames" if in_frames else "duration"), "fps": rest.get("fps")}
            for number, (text, moment) in enumerate(zip(texts, moments)):
                where, units = f"{path}, {video}#{number}", {"duration": FRAMES} if in_frames else {}
                record = make_record(where, units, video=video, text=text, windows=moment, **given)
                yield from_frames(record) if in_frames else record
        case _:
            raise UserError(f"{path}, {video}: give 'sentences' and 'timestamps', two lists of one length.")
