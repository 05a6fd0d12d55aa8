"""The interface of a problem family, and of its assessment of a solution."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from kanlab.core.method import Method
from kanlab.core.solution import Solution
from kanlab.geometry.coordinates import Function

Figures = Iterator[tuple[str, Figure]]
"""Figures with their files' names, drawn lazily."""


@dataclass(frozen=True)
class Criteria:
    """What an assessment requires of a solution, and what it may use to check that."""

    tolerance: float
    front_tolerance: float
    reference_timeout: float
    """Seconds."""
    cache_path: Path
    """A file that all seeds of this problem may share."""
    report_progress: Callable[[str], None] = lambda status: None


@dataclass
class Assessment:
    """The metrics, verdict and output files of one trained seed."""

    metrics: dict[str, float]
    failure_reason: str | None = None
    """Why the solution is not `ok`, with a remedy. None if it is."""
    is_approximation_error: bool = False
    """Whether more steps or a larger model could remove that cause."""
    notes: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    """More entries for result.json."""
    files: dict[str, bytes] = field(default_factory=dict)
    figures: Callable[[], Figures] = lambda: iter(())


class Problem:
    """A parsed problem file. A subclass is built from its keyword-only keys."""

    columns: tuple[str, ...]
    """The names of the solution's inputs, in order."""
    problem_data: Any
    """All that a method may see. It never includes an exact solution or a true term."""

    def validate(self) -> None:
        """Raise a `UserError` for invalid data."""

    def resolve_method(self, identifier: str) -> str:
        """The component that implements a method for this problem. It may raise a `UserError`."""
        return identifier

    def get_input_digests(self) -> dict[str, str]:
        """A digest of the content of each file that the problem read, by the file's key."""
        return {}

    def describe_inputs(self) -> list[str]:
        """Lines that tell the user how those files were interpreted."""
        return []

    def compute_validation_metrics(self, predict: Function) -> dict[str, np.ndarray]:
        """Inexpensive errors [seeds] of `predict`, from points [n, d] to [seeds, n, ...]."""
        return {}

    def assess(self, method: Method, solution: Solution, criteria: Criteria) -> Assessment:
        """Measure and verify `solution`, which the single-seed `method` has trained."""
        raise NotImplementedError
