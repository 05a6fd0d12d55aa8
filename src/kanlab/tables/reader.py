"""The columns of a data file that hold a problem's variables."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from kanlab.errors import UserError, suggest_name
from kanlab.support.files import compute_digest
from kanlab.tables import TableError
from kanlab.tables.cells import MAX_BYTES, Row, Sheet, read_text_sheet, read_workbook_sheet
from kanlab.tables.header import match_columns, split_unit
from kanlab.tables.values import MISSING_VALUES, is_timestamp, parse_numbers, parse_timestamps

_TIME_UNIT = re.compile(
    r"|[mnu\u00b5\u03bc]?s(ec(ond)?s?)?|min(ute)?s?|h(ou)?r?s?|d(ays?)?|y(ea)?r?s?"
)
_NUMBER_START = re.compile(r"\W*\d+(?![\d/])")


class Columns(NamedTuple):
    cells: pd.DataFrame
    """Indexed by line, with a column for each variable that the file has. Labels stay text."""
    headers: dict[str, str]
    """The header cell of each variable."""
    unused: list[str]
    has_timestamps: bool
    digest: str


def _select_columns(
    sheet: Sheet, variables: Sequence[str], column_names: Mapping[str, str], optional: Sequence[str]
) -> dict[str, int]:
    matches = match_columns(sheet.header, variables, column_names)
    for variable, name in column_names.items():
        if variable not in matches and variable not in optional:
            raise TableError(
                f"problem.columns.{variable}={name} is not in the header on line "
                f"{sheet.header_line}. {suggest_name(name, sheet.header[:30])}"
            )
    owners: dict[int, str] = {}
    for variable, indices in matches.items():
        if len(indices) > 1:
            raise TableError(
                f"line {sheet.header_line} has {len(indices)} columns named '{variable}': "
                f"{', '.join(sheet.header[k] for k in indices)}. "
                "Keep one, or choose by its full name in problem.columns."
            )
        if owners.setdefault(indices[0], variable) != variable:
            raise TableError(
                f"the column '{sheet.header[indices[0]]}' could be {owners[indices[0]]} or "
                f"{variable}. Give each its own column in problem.columns."
            )
    return {variable: index for index, variable in owners.items()}


def _check_capital_t(sheet: Sheet, indices: Mapping[str, int], rows: Sequence[Row]) -> None:
    """`T` is often a temperature. It is the time if its unit fits and no other column could be."""
    name, unit = split_unit(sheet.header[indices["t"]])
    if name != "T":
        return

    def could_be_time(index: int) -> bool:
        cells = pd.Series([row[index].strip() for _, row in rows[:6] if index < len(row)][1:])
        numbers = pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")
        return bool(cells.map(is_timestamp).any() or (numbers.diff()[1:] > 0).all())

    others = [k for k, cell in enumerate(sheet.header) if cell and k not in indices.values()]
    if not _TIME_UNIT.fullmatch(unit.casefold()) or any(map(could_be_time, others)):
        raise TableError(
            f"on line {sheet.header_line}, '{sheet.header[indices['t']]}' is ambiguous: it may be "
            "the time or a temperature. Name the time's column in problem.columns, as in {t: T}."
        )


def _list_data_rows(sheet: Sheet, indices: Mapping[str, int], label: str) -> list[Row]:
    """The rows without empty ones and comments, each checked against the header's width."""
    rows = [(line, cells) for line, cells in sheet.rows if "".join(cells).strip()]
    width, numeric = len(sheet.header), [k for name, k in indices.items() if name != label]
    marked = [row for row in rows if row[1][0].lstrip().startswith("#")]
    # A row that starts with # is a comment, unless that is how its first column's labels look.
    labelled = [
        line
        for line, cells in marked
        if 0 not in numeric and len(cells) >= width and _NUMBER_START.match(cells[numeric[0]])
    ]
    comments = {line for line, _ in marked}.difference(labelled)
    rows = [row for row in rows if row[0] not in comments]
    has_plain_labels = any(_NUMBER_START.match(c[0]) and "#" not in c[0] for _, c in rows)
    if labelled and has_plain_labels:
        raise TableError(
            f"line {labelled[0]} starts with #, so it may be a comment or a labelled row. "
            "Remove the # or the line."
        )
    for cell in sheet.header:
        if cell.count("(") + cell.count("[") > cell.count(")") + cell.count("]") and all(
            len(cells) < width for _, cells in rows
        ):
            raise TableError(
                f"the header on line {sheet.header_line} has more cells than the rows: a separator "
                f"splits the name that begins with '{cell}'. Put that name in quotes."
            )
    for line, cells in rows:
        if "".join(cells[width:]).strip():
            raise TableError(
                f"line {line} has more cells than the header's {width}. Give each column a name; "
                "with decimal commas, separate the cells by semicolons."
            )
        if sheet.separator == " " and len(cells) < width and _NUMBER_START.match(cells[-1]):
            raise TableError(
                f"line {line} has {len(cells)} cells under the {width} words of the header, so "
                "spaces do not show which is which. Separate the cells by commas or tabs."
            )
    return rows


@contextmanager
def translate_table_errors(subject: str) -> Iterator[None]:
    """Raise a file's faults as a `UserError` that starts with `subject`, its key and path."""
    try:
        yield
    except (TableError, csv.Error) as error:
        raise UserError(f"{subject}: {error}") from None
    except OSError as error:
        raise UserError(
            f"{subject}: {error.strerror}. Give the path of a CSV or .xlsx file."
        ) from None


def read_columns(
    path: Path,
    variables: Sequence[str],
    column_names: Mapping[str, str],
    label: str,
    optional: Sequence[str] = (),
) -> Columns:
    """Read `variables`, of which `label` holds text and `t` may hold timestamps.

    `column_names` gives the header's name for a variable, where that differs. The header must
    have each of those names, unless its variable is `optional`.
    """
    if path.stat().st_size > MAX_BYTES:
        raise TableError(f"it is larger than {MAX_BYTES // 10**9} GB. Use a part of it.")
    content = path.read_bytes()
    read_sheet = read_workbook_sheet if path.suffix.lower() == ".xlsx" else read_text_sheet
    names = [*variables, *column_names.values(), "time"]
    initials = {unicodedata.normalize("NFKC", name).strip().casefold()[:1] for name in names}

    def rank_header(cells: Sequence[str]) -> int:
        """Most lines hold only numbers, and are rejected by their cells' first characters."""
        firsts = (unicodedata.normalize("NFKC", cell).strip().casefold()[:1] for cell in cells)
        return (
            0 if initials.isdisjoint(firsts) else len(match_columns(cells, variables, column_names))
        )

    sheet = read_sheet(content, rank_header)
    numeric = [name for name in variables if name != label]
    if sheet is None:
        raise TableError(
            f"no header names the columns {', '.join(column_names.get(n, n) for n in numeric)}. "
            "Put those names above the columns, or give the file's names in problem.columns."
        )
    indices = _select_columns(sheet, variables, column_names, optional)
    for required in (numeric[:1], numeric[1:]):
        if indices.keys().isdisjoint(required):
            raise TableError(
                f"the header on line {sheet.header_line} has no column '{' or '.join(required)}', "
                f"only {', '.join(sheet.header[:30])}. Rename one, or name it in problem.columns."
            )
    rows = _list_data_rows(sheet, indices, label)
    if "t" in indices and "t" not in column_names:
        _check_capital_t(sheet, indices, rows)
    cells = pd.DataFrame(
        {
            name: [c[k].strip() if k < len(c) else "" for _, c in rows]
            for name, k in indices.items()
        },
        index=[line for line, _ in rows],
        dtype=str,
    )
    text = cells.drop(columns=label, errors="ignore")
    text = text.mask(text.apply(lambda column: column.str.lower().isin(MISSING_VALUES)))
    text = text.dropna(how="all")
    if len(text) and not any(
        _NUMBER_START.match(c) or is_timestamp(c) for c in text.iloc[0].dropna()
    ):
        text = text[1:]  # A row of units.
    times = text["t"].dropna() if "t" in text else text.iloc[:0, 0]
    has_timestamps = bool(len(times)) and is_timestamp(times.iloc[0])
    values = text
    if len(text):
        values = parse_numbers(text.drop(columns=["t"] * has_timestamps), sheet.separator)
    if has_timestamps:
        values["t"] = parse_timestamps(times)
    if label in cells:  # An empty cell or a ditto mark continues the label above.
        values[label] = cells[label].mask(cells[label].isin(["", '"'])).ffill().fillna("")
    return Columns(
        values,
        {name: sheet.header[index] for name, index in indices.items()},
        [cell for k, cell in enumerate(sheet.header) if cell and k not in indices.values()],
        has_timestamps,
        compute_digest(content),
    )
