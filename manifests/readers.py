"""A reader per annotation format. Each yields records, and leaves all repairs to the manifest."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..common.errors import UserError
from ..common.files import read_lines, read_text
from .records import Record, find_fields, make_record
from .spreadsheet import read_spreadsheet


def read_annotations(path: Path) -> list[Record]:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise UserError(f"{path} is not a kind of file that prvr reads. Save it as one of: {', '.join(READERS)}.")
    records = list(reader(path))
    if not records:
        raise UserError(f"{path} holds no queries. Check that it is the right file.")
    return records


def read_jsonl(path: Path) -> Iterator[Record]:
    """An object a line, with TVR's keys, QVHighlights' or our own."""
    for number, line in text_lines(path):
        yield _from_object(f"{path}, line {number}", parse_json(path, line, number))


def read_json(path: Path) -> Iterator[Record]:
    """ActivityNet Captions' object of videos, or a list of what JSONL has on each line."""
    content = parse_json(path, read_text(path))
    if not isinstance(content, dict):
        for number, item in enumerate(content if isinstance(content, list) else [content], 1):
            yield _from_object(f"{path}, item {number}", item)
        return
    for video, entry in content.items():
        match entry:
            case {"sentences": list(texts), "timestamps": list(moments)} if len(texts) == len(moments):
                for number, (text, moment) in enumerate(zip(texts, moments)):
                    where = f"{path}, {video}#{number}"
                    yield make_record(where, video=video, text=text, windows=moment, duration=entry.get("duration"))
            case _:
                raise UserError(f"{path}, {video}: give 'sentences' and 'timestamps', two lists of one length.")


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
    ".csv": read_spreadsheet,
    ".tsv": read_spreadsheet,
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


def _from_object(where: str, item: object) -> Record:
    if not isinstance(item, dict):
        raise UserError(f'{where}: expected an object such as {{"video": "a", "text": "a dog runs"}}.')
    return make_record(where, **{ours: item[theirs] for ours, theirs in find_fields(list(item)).items()})
