"""Annotations in CSV, TSV or a workbook, as spreadsheets save them."""

import csv
import datetime
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ..common.errors import UserError
from ..common.files import read_lines, refuse_if_huge
from .columns import Row, is_header, recognise
from .records import SPLIT_WORDS, Record
from .rows import read_rows

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 20

Line = tuple[str, list[str]]  # its place, and its cells


def read_delimited(path: Path) -> list[Record]:
    lines = read_lines(path)
    for top, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for separator in SEPARATORS:
            if is_header(header := _cells_of_line(line, separator)):
                rows = _rows((f"{path}, line {top + 1}", header), _lines(path, lines, top, separator, len(header)))
                # Where the comma is decimal, spreadsheets separate by semicolons. Elsewhere 1,234 could be either.
                return read_rows(path, rows, decimal_commas=separator == ";")
    raise _no_header(path)


def read_workbook(path: Path) -> list[Record]:
    """One sheet of annotations, or a sheet for each split."""
    refuse_if_huge(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except Exception as error:
        raise UserError(f"{path} is damaged or is not a workbook ({error}). Save it again, or as CSV.") from None
    tables = {}
    for name, sheet in sheets.items():
        rows = enumerate(sheet.itertuples(index=False), 1)
        lines = [(f"{path}, sheet {name}, row {number}", list(map(_as_text, cells))) for number, cells in rows]
        tops = [top for top, (_, cells) in enumerate(lines[:HEADER_WITHIN_LINES]) if is_header(cells)]
        if tops:
            found = read_rows(Path(f"{path}, sheet {name}"), _rows(lines[tops[0]], lines[tops[0] + 1 :]))
            split = SPLIT_WORDS.get(name.strip().lower())
            tables[name] = [replace(record, split=record.split or split) for record in found]
    if not tables:
        raise _no_header(path)
    tables = {name: records for name, records in tables.items() if records}
    if len(tables) > 1 and not all(name.strip().lower() in SPLIT_WORDS for name in tables):
        raise UserError(
            f"{path} has annotations on the sheets {', '.join(tables)}. Which are meant? "
            "Keep one, or name each train, val or test."
        )
    return [record for records in tables.values() for record in records]


def _rows(header: Line, lines: Iterable[Line]) -> Iterator[tuple[str, Row]]:
    names = [name.strip() for name in header[1]]
    if twice := [name for name in names if recognise(name) and names.count(name) > 1]:
        raise UserError(f"{header[0]}: two columns are called '{twice[0]}'. Rename one.")
    width = max(number for number, name in enumerate(names, 1) if name)
    for where, cells in lines:
        if "".join(cells[width:]).strip():
            raise UserError(f"{where}: more cells than the header has. Put text that holds the separator in quotes.")
        if "".join(cells).strip() and [cell.strip() for cell in cells[:width]] != names[:width]:
            yield where, {name: cell for name, cell in zip(names, cells + [""] * width) if name}


def _lines(path: Path, lines: list[str], top: int, separator: str, width: int) -> Iterator[Line]:
    """The rows under the header. A quoted cell may span lines, but must not swallow whole rows."""
    at = top + 1
    while at < len(lines):
        where, following = f"{path}, line {at + 1}", (lines[number] for number in range(at, len(lines)))
        rows = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells, problem = next(rows), None
        except csv.Error as error:
            cells, problem = [], f'{error}. Put a cell with quotes "in quotes, ""doubled"" inside"'
        spanned = [line for line in lines[at : at + rows.line_num] if line.strip()]
        if not problem and len(spanned) > 1 and all(line.count(separator) == width - 1 for line in spanned):
            problem = (
                f"a quote opens here and closes on line {at + rows.line_num}, yet each line looks like a row. "
                'If they are rows, write a quote as "" inside a quoted cell. If not, take the line break out'
            )
        if problem and separator == "\t":  # many programs write TSV without quoting anything
            yield where, _cells_of_line(lines[at], separator)
        elif problem:
            raise UserError(f"{where}: {problem}.")
        else:
            yield where, cells
        at += 1 if problem else rows.line_num


def _cells_of_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return line.rstrip("\r\n").split(separator)


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        return f"{cell.total_seconds()}s"
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _no_header(path: Path) -> UserError:
    return UserError(
        f"{path} has no header row with the columns 'video' and 'text'. Add one; 'start', 'end' and "
        "'split' are optional."
    )
