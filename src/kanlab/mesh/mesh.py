"""A mesh of curved quadratic cells that fills a domain, and the initial grid for one."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from skfem.assembly import Dofs

from kanlab.errors import UserError
from kanlab.expressions.graph import Expr, find_switching_functions
from kanlab.expressions.intervals import compute_bounds
from kanlab.geometry.domain import Domain
from kanlab.mesh.element import MESH_TYPES, get_element
from kanlab.mesh.fitting import FittedTriangulation
from kanlab.mesh.locator import Locator, find_neighbours
from kanlab.mesh.triangulation import Triangulation

MIN_CELL_SIZE = 1e-9
"""Of the domain's longest side."""
_SIDE_OFFSET = 1e-10
_MAX_BULGE = {1: 1, 2: 0.03, 3: 0.06}  # Of an edge's length: arcs of 14 and 28 degrees.
_MAX_INITIAL_CELLS, _MAX_SEARCH_CELLS = 60_000, 100_000
_MAX_INITIAL_ROUNDS = 40


class Mesh:
    """Arrays are indexed by the cells inside the domain, unless they say otherwise.

    Args:
        background: A triangulation of the box.
        formulas: The mesh follows their jumps and kinks, and those of the domain's region.
    """

    def __init__(
        self, domain: Domain, background: Triangulation, formulas: Sequence[Expr] = ()
    ) -> None:
        self.domain, self.background, self.formulas = domain, background, formulas
        self.element, conditions = get_element(len(domain)), [c for _, c in domain.region]
        self.fitted = FittedTriangulation(
            domain, background, find_switching_functions([*conditions, *formulas])
        )
        triangulation = self.fitted.triangulation
        self._satisfies = [self.fitted.evaluate_condition(condition) for condition in conditions]
        self._is_inside = np.all([np.ones(len(triangulation.cells), bool), *self._satisfies], 0)
        """For every cell of the box."""
        bulges, distances = self.fitted.compute_bulges(self._is_inside)
        self.points, self.cells = triangulation.points, triangulation.cells[self._is_inside]
        self.parents = self.fitted.parents[self._is_inside]
        edges = triangulation.edges.by_cell[self._is_inside]
        self.bulges = bulges[edges]
        self.sizes = triangulation.lengths[edges].max(1)
        self.volumes = triangulation.volumes[self._is_inside]
        """The longest edge, and the volume without the bulges."""
        self.max_bulges = distances[edges].max(1)
        self.boundary_errors = (distances - np.linalg.norm(bulges, axis=1))[edges].max(1)
        """The distance to a level from an edge that could not be curved."""
        self.nodes = self.element.nodes @ self.points[self.cells]
        """[cells, nodes, d]"""
        self.nodes[:, len(domain) + 1 :] += self.bulges
        self.controls = self.element.to_coefficients.T @ self.nodes
        """The coordinates' coefficients."""

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def inner_nodes(self) -> np.ndarray:
        """`nodes`, moved slightly into each cell, so that a jump takes the cell's value."""
        fractions = (_SIDE_OFFSET / self.sizes).clip(max=0.1)[:, None, None]
        return np.asarray(self.nodes + fractions * (self.nodes.mean(1, keepdims=True) - self.nodes))

    @cached_property
    def dofs(self) -> np.ndarray:
        """The index [cells, nodes] of each coefficient. Periodic copies share one."""
        vertices, cells = np.unique(
            self.fitted.triangulation.representatives[self.cells], return_inverse=True
        )
        arrays = map(np.ascontiguousarray, (self.points[vertices].T, cells.T))
        topology: Any = MESH_TYPES[len(self.domain)](*arrays, sort_t=False)
        return np.ascontiguousarray(Dofs(topology, self.element.lagrange).element_dofs.T, int)

    @property
    def dof_count(self) -> int:
        return int(self.dofs.max()) + 1

    @cached_property
    def _neighbours(self) -> np.ndarray:
        return find_neighbours(self.points, self.fitted.triangulation.cells)

    @cached_property
    def facet_parts(self) -> np.ndarray:
        """For the facet opposite each vertex, its index in `domain.boundaries`, or else -1."""
        neighbours, face_count = self._neighbours[self._is_inside], 2 * len(self.domain)
        parts = np.full(neighbours.shape, -1)
        for index, is_satisfied in enumerate(self._satisfies, face_count):
            parts[~is_satisfied[neighbours] & (neighbours >= 0)] = index
        cells, opposite = np.nonzero(neighbours < 0)
        is_on_face = self.fitted.is_on_level[self.cells[cells], :face_count]
        is_on_face[np.arange(len(cells)), opposite] = True
        parts[cells, opposite] = is_on_face.all(1).argmax(1)
        return parts

    @cached_property
    def locator(self) -> Locator:
        cells = self.fitted.triangulation.cells
        return Locator(self.points, cells, self._is_inside, self.bulges, self._neighbours)

    def sample_points(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Fixed random points [n, d], about `count` plus one for each cell, and their weights."""
        counts = np.ceil(count * self.volumes / self.volumes.sum()).astype(int)
        cells = np.arange(len(self)).repeat(counts)
        barycentric = np.random.default_rng(0).dirichlet(np.ones(len(self.domain) + 1), len(cells))
        points = np.vecmat(self.element.evaluate_basis(barycentric), self.controls[cells])
        return points, (self.volumes / counts)[cells]

    def refine(self, bisection_counts: np.ndarray) -> Mesh:
        """The background is refined and cut again, so that thin cut cells are never subdivided."""
        background, counts = self.background, np.zeros(len(self.background.cells))
        np.maximum.at(counts, self.parents, bisection_counts)
        # A cut cell can be larger than its parent, whose vertex has moved to a level.
        sizes = background.lengths[background.edges.by_cell].max(1)
        counts *= sizes > MIN_CELL_SIZE * self.domain.size.max()
        return Mesh(self.domain, background.refine(counts), self.formulas)


def _may_hide_zeros(domain: Domain, level: Expr, vertices: np.ndarray) -> np.ndarray:
    """Whether `level` may have both a zero and an extremum in each simplex [n, d + 1, d].

    Otherwise its zeros separate the vertices (Plantinga and Vegter, 2004).
    """
    formulas = [level, *(level.derivative(name) for name in sorted(level.variables))]
    (values, *slopes), _ = compute_bounds(formulas, domain.names, vertices.min(1), vertices.max(1))
    # An extremum on a grid line counts for the region, since no other search finds a small hole.
    is_region = level in find_switching_functions(condition for _, condition in domain.region)
    vanishes = [s.contains_zero if is_region else (s.low < 0) & (s.high > 0) for s in slopes]
    return np.asarray(values.contains_zero & np.all(vanishes, 0))


def create_mesh(
    domain: Domain,
    cell_count: int,
    formulas: Sequence[Expr] = (),
    periodic_axes: Sequence[int] = (),
) -> Mesh:
    """A grid of about `cell_count` boxes, refined until it resolves every level's shape."""
    side = (domain.size.prod() / cell_count) ** (1 / len(domain))
    counts = (2 * np.ceil(domain.size / side / 2)).clip(4, math.ceil(cell_count / 2 ** len(domain)))
    background = Triangulation.create(domain, counts.astype(int).tolist(), periodic_axes)
    levels = find_switching_functions([*(condition for _, condition in domain.region), *formulas])
    smooth_levels = [level for level in levels if not find_switching_functions([level])]
    region_levels = find_switching_functions(condition for _, condition in domain.region)
    initial_count = len(background.cells)
    for _ in range(_MAX_INITIAL_ROUNDS):
        vertices = background.points[background.cells]
        if len(vertices) > initial_count + _MAX_INITIAL_CELLS / 10:
            # The search for narrow features covers the other formulas, but not the region.
            smooth_levels = [level for level in smooth_levels if level in region_levels]
        is_coarse = np.any([_may_hide_zeros(domain, level, vertices) for level in smooth_levels], 0)
        is_coarse = is_coarse & (
            np.ptp(vertices, axis=1).max(1) > 1e3 * MIN_CELL_SIZE * domain.size.max()
        )
        if not is_coarse.any():
            break
        if len(vertices) > initial_count + _MAX_SEARCH_CELLS:
            raise UserError(
                f"problem.region has more fine detail than {_MAX_SEARCH_CELLS:,} cells resolve, "
                "so a hole could be missed. Solve on a smaller part of it, or simplify it."
            )
        background = background.refine(len(domain) * is_coarse)
    mesh = Mesh(domain, background, formulas)
    for _ in range(_MAX_INITIAL_ROUNDS // 2):
        is_coarse = mesh.max_bulges > np.maximum(
            _MAX_BULGE[len(domain)] * mesh.sizes, 1e-7 * domain.size.max()
        )
        if not is_coarse.any() or len(mesh.background.cells) > _MAX_INITIAL_CELLS:
            break
        mesh = mesh.refine(len(domain) * is_coarse)
    return mesh


def label_components(dofs: np.ndarray, is_link: np.ndarray) -> np.ndarray:
    """A label for each cell. Cells are joined through the coefficients `dofs[is_link]`."""
    edges = np.nonzero(is_link)[0], len(dofs) + dofs[is_link]
    graph = sparse.coo_array((np.ones(len(edges[0])), edges), (len(dofs) + dofs.max() + 1,) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][: len(dofs)])
