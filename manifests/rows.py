"""Records from the rows of any table, with a word on how its columns were read."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..common.console import say
from ..common.errors import UserError
from .columns import Column, Row, choose_columns
from .records import Record, make_record
from .times import FRAMES

SAME_SECONDS = 0.051  # a duration may have been rounded to tenths
DECIMAL_FIELDS = {"start", "end", "duration", "fps"}


def read_rows(path: Path, rows: Iterable[tuple[str, Row]], decimal_commas: bool = False) -> list[Record]:
    """Each row comes with its place, for messages. In JSON, rows may differ in their keys."""
    rows = list(rows)
    alike: defaultdict[tuple[str, ...], list[tuple[str, Row]]] = defaultdict(list)
    for where, row in rows:
        alike[tuple(row)].append((where, row))
    columns = {names: choose_columns(some[0][0], [row for _, row in some]) for names, some in alike.items()}
    records = [_record(where, row, columns[tuple(row)], decimal_commas) for where, row in rows]

    taken = {column.name: _describe(column) for chosen in columns.values() for column in chosen.values()}
    own_lengths = any("start" in each and "duration" in each and "end" not in each for each in columns.values())
    if own_lengths or _durations_are_the_moments(records):
        records = [replace(record, duration=None) for record in records]
        taken = {name: use.replace("the video's duration", "the moment's length") for name, use in taken.items()}
    left = [f"'{name}'" for name in dict.fromkeys(name for names in alike for name in names) if name not in taken]
    if records:
        said = ", ".join(f"'{name}' as {use}" for name, use in taken.items())
        more = f" and {len(left) - 20:,} more" * (len(left) > 20)
        say(f"{path}: read {said}." + (f" Left out: {', '.join(left[:20])}{more}." if left else ""))
    return records


def _record(where: str, row: Row, columns: dict[str, Column], decimal_commas: bool) -> Record:
    fields = {field: row[column.name] for field, column in columns.items()}
    for field in fields.keys() & DECIMAL_FIELDS:
        fields[field] = _with_decimal_point(where, fields[field], decimal_commas)
    if "start" in columns and "end" not in columns:
        fields["length"] = fields.pop("duration", None)
    units = {field: column.unit for field, column in columns.items()}
    return make_record(where, units | {"length": units.get("duration", "s")}, **fields)


def _with_decimal_point(where: str, cell: object, decimal_commas: bool) -> object:
    if not isinstance(cell, str):
        return cell
    whole, comma, part = cell.strip().rpartition(",")
    if not comma or "," in whole or "." in cell:
        return cell
    if whole.isdigit() and whole[0] != "0" and len(whole) <= len(part) == 3 and part.isdigit() and not decimal_commas:
        raise UserError(f"{where}: the time '{cell.strip()}' is ambiguous. Use a decimal point, and no other mark.")
    return f"{whole}.{part}"


def _durations_are_the_moments(records: list[Record]) -> bool:
    """A moment that starts at 0 may simply be its whole video, so it counts only where there are no others."""
    timed = [(*each.windows[0], each.duration) for each in records if len(each.windows) == 1 and each.duration]
    telling = [times for times in timed if times[0] > 0] or timed
    return 2 * sum(abs(end - start - duration) < SAME_SECONDS for start, end, duration in telling) > len(telling)


def _describe(column: Column) -> str:
    names = {"duration": "video's duration", "windows": "moments", "query_id": "query id", "fps": "frame rate"}
    units = {"s": "", FRAMES: " in frames"}
    return (
        f"the {names.get(column.field, column.field).replace('_', ' ')}{units.get(column.unit, f' in {column.unit}')}"
    )
