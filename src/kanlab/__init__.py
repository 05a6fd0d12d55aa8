"""Physics-informed Kolmogorov-Arnold networks for free boundaries and unknown dynamics."""

from os import PathLike

from kanlab.errors import UserError
from kanlab.version import __version__
lazy import kanlab.nn as nn
lazy from kanlab.api import create_module, solve_problem
lazy from kanlab.core.solution import Solution
lazy from kanlab.loading.solutions import open_solution

__all__ = ["Solution", "UserError", "__version__", "create_module", "load", "nn", "solve_problem"]


def load(folder: str | PathLike[str]) -> Solution:
    """Open a stored solution. No stored content is run as code.

    Args:
        directory: A seed's directory, or any directory with exactly one result under it.

    Raises:
        UserError: If there is no such result, or it is damaged or has no solution.
    """
    return open_solution(folder)
