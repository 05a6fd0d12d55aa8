"""From a text file or a workbook to its header and the rows of cells under it."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import pandas as pd

from kanlab.tables import TableError

MAX_BYTES = 2 * 10**9
MAX_HEADER_LINE = 200
MAX_HEADER_LENGTH = 100_000
MAX_CELL_LINES = 50

_SEPARATORS = ",;\t| "
_SPACED_CELL = re.compile(r'"[^"]*"(?!\S)|\S+')
_SPACED_NAME = re.compile(r'"[^"]*"(?!\S)|\S+(?:\s+(?:\([^\s]*\)|\[[^\]]*\]|\([^)]*\))(?!\S))?')

type Row = tuple[int, list[str]]
"""A line number and its cells."""
type Score = Callable[[Sequence[str]], int]
"""How many of the expected columns a candidate header names."""


class Sheet(NamedTuple):
    header_line: int
    header: list[str]
    rows: Iterator[Row]
    separator: str = ""


def _split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in _SPACED_CELL.findall(line)]
    if '"' not in line:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _split_header(line: str, separator: str) -> list[str]:
    """Without NumPy's comment sign. Between spaces, a unit in brackets belongs to its name."""
    line = line[:MAX_HEADER_LENGTH]
    line = re.sub(rf"^\s*#(?![{separator.strip() or '#'}]) *", "", line)
    cells = _SPACED_NAME.findall(line) if separator == " " else _split_line(line, separator)
    return [cell.strip().strip('"') for cell in cells]


def _read_record(
    lines: Sequence[str], start: int, separator: str, width: int
) -> tuple[list[str], int]:
    """The cells of the record that begins on line `start`, and how many lines it has.

    A quotation mark that would merge cells or rows, such as a ditto mark, is plain text.
    """
    line = lines[start]
    cells = _split_line(line, separator)
    if '"' not in line or separator == " " or (line.count('"') % 2 == 0 and len(cells) >= width):
        return cells, 1
    reader = csv.reader(
        (f"{text}\n" for text in lines[start : start + MAX_CELL_LINES]),
        delimiter=separator,
        skipinitialspace=True,
    )
    record = next(reader)
    merges_rows = any(
        cell.count(separator) >= width - 1 and re.search(rf"(^|[\n{separator}]) *[-+.]?\d", cell)
        for cell in record
        if "\n" in cell
    )
    if len(record) >= width and not merges_rows and reader.line_num > 1:
        return record, reader.line_num
    if line.count('"') % 2 == 0 and line.count(separator) < width - 1:
        return cells, 1
    pieces = re.findall(
        rf' *("[^"{separator}][^"]*"(?= *(?:[{separator}]|$))|[^{separator}]*) *[{separator}]',
        line + separator,
    )
    return [cell if cell == '"' else cell.strip('"') for cell in pieces], 1


def _iterate_rows(lines: Sequence[str], start: int, separator: str, width: int) -> Iterator[Row]:
    index = start
    while index < len(lines):
        cells, line_count = _read_record(lines, index, separator, width)
        yield index + 1, cells
        index += line_count


def _get_first_row(lines: Sequence[str], start: int) -> str:
    following = islice(lines, start, start + MAX_HEADER_LINE)
    return next((line for line in following if re.match(r"[^#]*\d", line)), "")


def read_text_sheet(content: bytes, score: Score) -> Sheet | None:
    """The header is the line, under the separator, that names the most columns."""
    lines = re.split(r"\r\n?|\n", content.decode("utf-8-sig", "backslashreplace"))
    if "\0" in lines[0]:
        raise TableError(
            "it is not UTF-8 text: it has null bytes, as UTF-16 and binary files do. "
            "Save it as CSV in UTF-8, or as .xlsx."
        )

    def rank_header(candidate: tuple[int, str]) -> int:
        """A title may mention the names too, but does not have a cell for each column."""
        number, separator = candidate
        header = _split_header(lines[number - 1], separator)
        first_row = _split_line(_get_first_row(lines, number)[:MAX_HEADER_LENGTH], separator)
        return score(header) * (1 + (len(header) == len(first_row)))

    numbers = range(1, min(len(lines), MAX_HEADER_LINE) + 1)
    candidates = [(number, mark) for mark in _SEPARATORS for number in numbers]
    number, separator = max(candidates, key=rank_header)
    if not rank_header((number, separator)):
        return None
    header, first_row = _split_header(lines[number - 1], separator), _get_first_row(lines, number)
    cell_count = len(_split_line(first_row, separator))
    is_quoted = first_row.startswith('"') and lines[number - 1].startswith('"')
    if cell_count == len(header) + 1 and is_quoted and first_row.count('"') < 2 * len(header):
        header = ["", *header]  # R's write.table gives the column of row names no header.
    return Sheet(number, header, _iterate_rows(lines, number, separator, len(header)), separator)


def read_workbook_sheet(content: bytes, score: Score) -> Sheet | None:
    """The one worksheet whose header names the most columns."""
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).filelist
        if sum(member.file_size for member in members) > MAX_BYTES:
            raise ValueError(f"it expands to more than {MAX_BYTES // 10**9} GB")
        frames = pd.read_excel(
            io.BytesIO(content),
            sheet_name=None,
            header=None,
            dtype=str,
            na_filter=False,
            engine="openpyxl",
        )
    except Exception as error:  # The exception's type depends on which part is damaged.
        raise TableError(f"it cannot be read as an .xlsx workbook: {error}.") from None
    sheets: dict[str, Sheet] = {}
    for name, frame in frames.items():
        if rows := list(enumerate(frame.fillna("").to_numpy().tolist(), 1)):
            number, header = max(rows[:MAX_HEADER_LINE], key=lambda row: score(row[1]))
            sheets[name] = Sheet(number, [cell.strip() for cell in header], iter(rows[number:]))
    best_score = max((score(sheet.header) for sheet in sheets.values()), default=0)
    names = [name for name, sheet in sheets.items() if 0 < best_score == score(sheet.header)]
    if len(names) > 1:
        raise TableError(f"the worksheets {', '.join(names)} all have the columns. Keep one.")
    return sheets[names[0]] if names else None
