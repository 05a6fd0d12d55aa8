"""From columns of text, indexed by line, to numbers and elapsed seconds."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kanlab.tables import TableError

MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>"}
"""In a column of numbers, in any letter case."""

_TIMESTAMP = re.compile(r"\d:\d\d|\d[-/.]\d+[-/.]\d|\d.*[A-Za-z]{3}|[A-Za-z]{3}.*\d{4}")


def _describe_first(cells: pd.DataFrame, found: pd.DataFrame) -> str:
    line = found.any(axis=1).idxmax()
    name = found.loc[line].idxmax()
    return f"line {line}, column {name}: '{cells.loc[line, name][:40]}'"


def parse_numbers(cells: pd.DataFrame, separator: str) -> pd.DataFrame:
    def test_pattern(pattern: str) -> pd.DataFrame:
        return cells.apply(lambda column: column.str.contains(pattern, na=False))

    text, has_comma = cells, test_pattern(",")
    if has_comma.any(axis=None):
        may_be_grouped = test_pattern(r"^-?[1-9]\d{0,2},\d{3}$").equals(has_comma)
        if test_pattern(r"\.").any(axis=None) or (separator != ";" and may_be_grouped):
            raise TableError(
                f"{_describe_first(cells, has_comma)} may have a decimal comma or a thousands "
                "separator. Use one decimal mark throughout, and no thousands separators."
            )
        text = cells.apply(lambda column: column.str.replace(",", "."))
    text = text.apply(lambda column: column.str.replace("\u2212", "-"))
    numbers = text.apply(pd.to_numeric, errors="coerce").astype(float)
    if (is_invalid := cells.notna() & ~np.isfinite(numbers)).any(axis=None):
        raise TableError(
            f"{_describe_first(cells, is_invalid)} is not a finite number. "
            "Correct it, or leave the cell empty."
        )
    return numbers


def is_timestamp(cell: str) -> bool:
    return bool(_TIMESTAMP.search(cell))


def _list_timestamp_readings(column: pd.Series) -> list[pd.Series]:
    """The column under each format that its first cell could have."""
    first = column.iloc[0]
    if re.fullmatch(r"[\d:.,]+", first) and ":" in first:  # A clock time without a date.
        column = column.str.replace(",", ".")
        spellings = [column] if first.count(":") > 1 else [column + ":00", "00:" + column]
        return [pd.to_timedelta(spelling, errors="coerce") for spelling in spellings]
    formats: set[str | None] = {"ISO8601"}
    if not re.match(r"\d{4}\D\d\d?\D\d", first):
        samples = column.iloc[:: 1 + len(column) // 20]
        formats = {
            guess_datetime_format(cell, order) for cell in samples for order in (True, False)
        }
        if re.match(r"\d\d?\.\d", first):  # With dots, the day always comes first.
            formats = {text for text in formats if text and text.startswith("%d")}
    return [
        pd.to_datetime(column, format=text, errors="coerce", utc=True)
        for text in sorted(filter(None, formats))
    ]


def parse_timestamps(column: pd.Series) -> pd.Series:
    """Seconds since the first cell. Day and month must be distinguishable where that matters."""
    with warnings.catch_warnings(action="ignore"):
        readings = _list_timestamp_readings(column)
    complete = [(r - r.iloc[0]).dt.total_seconds() for r in readings if r.notna().all()]
    remedy = "Write times as 2026-03-01 12:00:00 or as numbers."
    if not complete:
        best = max(readings, key=pd.Series.count, default=column.map(lambda _: None))
        line = best.isna().idxmax()
        raise TableError(f"line {line}, column t: '{column[line][:40]}' is not a time. {remedy}")
    if not all(reading.equals(complete[0]) for reading in complete):
        raise TableError(
            f"line {column.index[0]}, column t: '{column.iloc[0][:40]}' is ambiguous: the day or "
            f"the month, or else hours or minutes, may come first. {remedy}"
        )
    return complete[0]
