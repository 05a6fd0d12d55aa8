"""The fields and fronts of an obstacle problem's solution, as files for other programs."""

from collections.abc import Mapping

import numpy as np

from kanlab.geometry.coordinates import Function
from kanlab.geometry.domain import Domain, create_grid
from kanlab.geometry.front_cells import create_front_cells
from kanlab.geometry.interface import OrientedPoints
from kanlab.geometry.level_set import LevelSetGrid
from kanlab.pde.complementarity import SIDES
from kanlab.storage import export
lazy from kanlab.mesh.mesh import create_mesh

_GRID_CELLS = {1: 4096, 2: 256, 3: 64}  # Along each axis.
_MESH_CELLS = {1: 4096, 2: 128**2, 3: 20**3}  # In all, for a region.


def sample_fields(
    domain: Domain, functions: Mapping[str, Function]
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """The axes of a uniform grid, and each function on it. Outside the region it is NaN."""
    axes = domain.create_axes([_GRID_CELLS[len(domain)]] * len(domain))
    is_inside = domain.contains(nodes := create_grid(axes))
    fields = {name: np.full(is_inside.shape, np.nan) for name in functions}
    for name, function in functions.items():
        fields[name][is_inside] = function(nodes[is_inside])
    return axes, fields


def export_region(domain: Domain, functions: Mapping[str, Function]) -> bytes:
    """A VTK file whose cells end at the region's boundary."""
    mesh = create_mesh(domain, _MESH_CELLS[len(domain)])
    vertices, cells = np.unique(mesh.cells, return_inverse=True)
    points = mesh.points[vertices]
    return export.export_cells(points, cells, {name: f(points) for name, f in functions.items()})


def export_fronts(domain: Domain, fronts: Mapping[int, OrientedPoints]) -> dict[str, bytes]:
    """`fronts` are by the obstacle's side."""
    rows = [
        [*point, SIDES[side]] for side, front in fronts.items() for point in front.points.tolist()
    ]
    files = {"front.csv": export.format_csv([*domain.names, "obstacle"], rows)}
    points, cells, sides = np.empty((0, len(domain))), np.empty((0, len(domain)), int), []
    for side, front in fronts.items():
        new_points, new_cells = create_front_cells(front, LevelSetGrid(domain))
        cells, points = np.vstack([cells, len(points) + new_cells]), np.vstack([points, new_points])
        sides += [side] * len(new_points)
    if len(cells):
        files["front.vtk"] = export.export_cells(
            points, cells, {"obstacle": np.array(sides, float)}
        )
    return files
