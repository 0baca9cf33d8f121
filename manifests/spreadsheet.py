"""Annotations in CSV or TSV, as spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from ..common.errors import UserError
from ..common.files import read_lines
from .records import Record, find_fields, make_record

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 20


def read_spreadsheet(path: Path) -> Iterator[Record]:
    lines = read_lines(path)
    top, separator, header = _find_header(path, lines)
    columns = {ours: header.index(theirs) for ours, theirs in find_fields(header).items()}
    for column in columns.values():
        if header.count(header[column]) > 1:
            raise UserError(f"{path}, line {top + 1}: two columns are called '{header[column]}'. Rename one.")
    width = max(number for number, name in enumerate(header, 1) if name)

    rows = csv.reader(lines[top + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        where = f"{path}, line {top + 2 + rows.line_num}"
        try:
            cells = next(rows, None)
        except csv.Error as error:
            raise UserError(f'{where}: {error}. Put a cell with quotes "in quotes, ""doubled"" inside".') from None
        if cells is None:
            return
        if not "".join(cells).strip() or [cell.strip() for cell in cells] == header:
            continue
        if "".join(cells[width:]).strip():
            raise UserError(f"{where}: more cells than the header has. Put text with a '{separator}' in quotes.")
        fields = {ours: cells[column] for ours, column in columns.items() if column < len(cells)}
        for name in fields.keys() & {"start", "end", "duration"}:
            fields[name] = _decimal_point(where, fields[name], separator)
        yield make_record(where, **fields)


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header is the first line that names a video and a text column; it also shows the separator."""
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for separator in SEPARATORS:
            names = [name.strip().strip('"').strip() for name in line.split(separator)]
            if {"video", "text"} <= find_fields(names).keys():
                return number, separator, names
    raise UserError(
        f"{path} has no header row with the columns 'video' and 'text'. Add one; 'start', 'end' and "
        "'split' are optional."
    )


def _decimal_point(where: str, time: str, separator: str) -> str:
    # Where the comma is decimal, spreadsheets separate by semicolons. Elsewhere 1,234 could be either.
    time = time.strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", time) and separator != ";":
        raise UserError(f"{where}: the time '{time}' is ambiguous. Use a decimal point, and no other mark.")
    return time.replace(",", ".") if re.fullmatch(r"[^,.]*,\d+", time) else time
