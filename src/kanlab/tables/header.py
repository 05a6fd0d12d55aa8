"""Which cell of a header names which variable."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

_UNIT = re.compile(r"\s*(?:[(\[].*[)\]]|/\s*(\S+))$")


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def split_unit(cell: str, variables: Sequence[str] = ()) -> tuple[str, str]:
    """The name and the unit in `t (s)`, `t [s]` or `t/s`. A ratio of variables has no unit."""
    match = _UNIT.search(cell)
    if not match or match[1] in variables or (match[1] or "").isdigit():
        return cell, ""
    return cell[: match.start()], match[0].strip(" /()[]")


def match_columns(
    cells: Sequence[str], variables: Sequence[str], column_names: Mapping[str, str]
) -> dict[str, list[int]]:
    """The indices of the cells that name each variable best. More than one is ambiguous.

    The exact name, with or without a unit, ranks above the name in another letter case.
    For `t`, `time` ranks above `T`. A cell that is exactly another variable's name is taken.
    """
    cells = list(map(_normalize_name, cells))
    expected = {name: _normalize_name(column_names.get(name, name)) for name in variables}
    bare_names = [split_unit(cell, variables)[0] for cell in cells]
    matches = {}
    for variable, name in expected.items():
        aliases = ["time"] if variable == "t" and variable not in column_names else []
        other_columns = {other for key, other in expected.items() if key != variable}
        ranks = {}
        for index, spellings in enumerate(zip(cells, bare_names, strict=True)):
            folded = [spelling.casefold() for spelling in spellings]
            is_free = other_columns.isdisjoint(spellings)
            tests = [name in spellings, is_free and folded[1] in aliases]
            tests.append(is_free and name.casefold() in folded)
            if any(tests):
                ranks[index] = tests.index(True)
        if ranks:
            matches[variable] = [k for k, rank in ranks.items() if rank == min(ranks.values())]
    return matches
