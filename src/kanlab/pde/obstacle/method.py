"""The interface that the assessment requires of a method for obstacle problems."""

from typing import Any

import numpy as np
from torch import Tensor

from kanlab.core.method import Method
from kanlab.pde.obstacle.mesh_solution import MeshSolution


class ObstacleMethod(Method):
    """The functions describe the first seed's network, in the problem's units."""

    mesh_solution: MeshSolution | None = None
    """If `adapt` sets it, it is the solution."""
    network_error: float | None = None
    """If `adapt` added local terms to a network, the `nrmse` of that network alone."""

    def classify_contact(self, points: Tensor) -> Tensor:
        """Whether u is on each obstacle at points [seeds, n, d], as [seeds, n, obstacles]."""
        raise NotImplementedError

    def sample_collocation_points(self) -> np.ndarray:
        """The interior points [n, d] of a typical batch."""
        raise NotImplementedError

    def describe_local_terms(self) -> dict[str, Any] | None:
        """The `local_terms` of result.json."""
        if not (solution := self.mesh_solution):
            return None
        return {
            "kind": "finite_element",
            "count": solution.term_count,
            "cells": len(solution.samples.centres),
            "refinements": solution.refinement_count,
        }

    def count_parameters(self) -> int:
        local_count = self.mesh_solution.term_count if self.mesh_solution else 0
        return super().count_parameters() + local_count
