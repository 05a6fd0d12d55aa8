"""Local terms on an adaptive mesh, added to a network or alone, as a run's solution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kanlab.core.method import MethodSetup
from kanlab.pde.field import Field
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.predictor import ObstaclePredictor
from kanlab.pde.obstacle.reference import ObstacleReference, solve_adaptively
from kanlab.pde.reference import run_monitored

# By dimension. The first grid differs from the reference's, so that they do not err alike.
_INITIAL_CELLS = {1: 61, 2: 23**2, 3: 7**3}
_ACCURACY = {1: 0.003, 2: 0.1, 3: 0.4}  # Relative to the tolerance.
_FRONT_ACCURACY = {1: 0.25, 2: 0.5, 3: 0.5}


@dataclass(frozen=True)
class MeshSolution:
    predictor: ObstaclePredictor
    samples: ObstacleReference
    """Its values and contact sets, with its own error estimates."""
    term_count: int
    refinement_count: int


def solve_on_mesh(
    data: ObstacleEquations,
    setup: MethodSetup,
    report_progress: Callable[[str], None],
    base: Field | None = None,
    min_accuracy: float = 0,
) -> MeshSolution:
    """Refine until the error is well within the tolerances, or below `min_accuracy`."""
    dimension = len(data.domain)
    solve = partial(
        solve_adaptively,
        data,
        max(_ACCURACY[dimension] * setup.tolerance, min_accuracy),
        _FRONT_ACCURACY[dimension] * setup.front_tolerance,
        base=base,
        cell_count=_INITIAL_CELLS[dimension],
        max_refinements=max(2, setup.max_refinements or 0),
    )
    samples, level = run_monitored(solve, lambda status: report_progress(f"refining: {status}"))
    predictor = ObstaclePredictor(
        data.domain, data.scaling, base, data.obstacles, local_terms=level.local_terms
    )
    return MeshSolution(predictor, samples, level.mesh.dof_count, len(level.changes))
