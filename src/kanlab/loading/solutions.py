"""From a result's directory to its solution."""

import warnings
from os import PathLike
from pathlib import Path

from kanlab.core.solution import Solution, avoid_inherited_threads, restore_solution
from kanlab.errors import UserError
from kanlab.storage.results import RESULT_FILE, Result
from kanlab.support import files
lazy from kanlab.loading.format_1 import migrate_weights


def open_solution(location: str | PathLike[str]) -> Solution:
    """`location` is a result.json, or a directory with exactly one under it."""
    avoid_inherited_threads()
    path = Path(location)
    matches = [path] if path.name == RESULT_FILE else sorted(path.rglob(RESULT_FILE))
    if len(matches) != 1:
        example = f", such as {matches[0].parent}" if matches else ""
        raise UserError(f"{path} holds {len(matches)} results. Name the directory of one{example}.")
    directory = matches[0].parent
    try:
        result = Result.read(directory)
        if result.has_no_solution:
            raise UserError(f"this seed {result.status}: {result.reason}")
        arrays = result.read_weights(directory)
        if result.format == 1:
            arrays = migrate_weights(result, arrays, directory)
        solution = restore_solution(arrays)
    except (*files.READ_ERRORS, RuntimeError) as error:
        raise UserError(f"{directory} cannot be loaded: {error}") from None
    solution.result = result.model_dump()
    return solution


def open_new_solution(directory: Path) -> Solution:
    """The solution that a caller has just trained. A status other than ok warns or raises."""
    result = Result.read(directory)
    if result.has_no_solution:
        raise RuntimeError(f"The run {result.status}: {result.reason}")
    if result.status != "ok":
        warnings.warn(f"The solution is unconverged: {result.reason}", RuntimeWarning, stacklevel=3)
    return open_solution(directory)
