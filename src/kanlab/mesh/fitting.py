"""A triangulation cut along the zeros of level functions, with curved edges on them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from kanlab.expressions.graph import Expr, apply, compile_program, sort_topologically, variable
from kanlab.geometry.discontinuities import bisect_level
from kanlab.geometry.domain import Domain
from kanlab.mesh.element import get_element
from kanlab.mesh.triangulation import Triangulation, compute_signed_volumes

_SNAP_FRACTION = 0.3  # Of an edge. A vertex that is nearer to a zero moves there.
_MIN_VOLUME_RATIO = 0.2  # Of a cell, after moving its vertices or curving its edges.
_ROUNDING = 1e-13  # Of the domain's size.
_NEWTON_STEPS = 5


def project_points(
    domain: Domain, levels: Sequence[Expr], points: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """Move points [n, d] to the common zero of the `levels` that `masks` [n, levels] select."""
    points = points.copy()
    for mask in np.unique(masks, axis=0):
        rows, selected = (masks == mask).all(1), list(compress(levels, mask))
        formulas = [f for level in selected for f in (level, *map(level.derivative, domain.names))]
        evaluate = compile_program(tuple(formulas), domain.names)
        for _ in range(_NEWTON_STEPS if selected else 0):
            jets = evaluate(points[rows]).reshape(-1, len(selected), len(domain) + 1)
            jets = np.nan_to_num(
                jets / np.linalg.norm(jets[..., 1:], axis=2, keepdims=True), posinf=0, neginf=0
            )
            slopes = jets[..., 1:]  # Tangent or equal levels make them dependent.
            gram = slopes @ slopes.mT + 1e-9 * np.eye(len(selected))
            points[rows] -= (slopes.mT @ np.linalg.solve(gram, jets[..., :1]))[..., 0]
    return points


class FittedTriangulation:
    """Each cell lies on one side of each level. The box's faces come first in `levels`."""

    def __init__(self, domain: Domain, background: Triangulation, levels: Sequence[Expr]) -> None:
        self.domain, self.triangulation = domain, background
        self.levels = [
            variable(domain.names[a]) - domain.bounds[a][side] for a, side in domain.faces
        ]
        distances = np.transpose(
            [domain.coordinates.evaluate(f, background.points) for f in self.levels]
        )
        self.is_on_level = abs(distances) <= _ROUNDING * domain.size.repeat(2)
        """[vertices, levels]"""
        self.signs = np.ones((len(background.cells), len(self.levels)), np.int8)
        """[cells, levels]"""
        self.parents = np.arange(len(background.cells))
        """Each cell's index in `background`."""
        with np.errstate(all="ignore"):
            for level in levels:
                self._cut(level)

    def _move_vertices(
        self, vertices: np.ndarray, targets: np.ndarray, is_zero: np.ndarray
    ) -> np.ndarray:
        """Skip the moves that would flatten a cell. Returns the vertices that have moved."""
        mesh, is_moved = self.triangulation, np.zeros(len(is_zero), bool)
        is_moved[vertices], moved_points = True, mesh.points.copy()
        moved_points[vertices] = targets
        cells = mesh.cells[is_moved[mesh.cells].any(1)]
        volumes = compute_signed_volumes(mesh.points[cells])
        while True:
            points = np.where(is_moved[:, None], moved_points, mesh.points)
            is_flat = ~(compute_signed_volumes(points[cells]) / volumes > _MIN_VOLUME_RATIO)
            is_flat |= (is_zero | is_moved)[cells].all(1)
            if not (is_flat := is_flat & is_moved[cells].any(1)).any():
                break
            is_moved[np.where(is_moved[cells[is_flat]], cells[is_flat], -1).max(1)] = False
        self.triangulation = replace(mesh, points=points)
        vars(self.triangulation)["edges"] = mesh.edges
        return np.flatnonzero(is_moved)

    def _find_zeros(self, level: Expr, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The edges on which `level` changes sign, and the fraction of each at which it does."""
        mesh = self.triangulation
        edges = np.flatnonzero(signs[mesh.edges.ends].prod(1) < 0)
        starts, ends = mesh.points[mesh.edges.ends[edges].T]
        zeros = bisect_level(self.domain, level, starts, ends)
        return edges, np.linalg.norm(zeros - starts, axis=1) / np.linalg.norm(ends - starts, axis=1)

    def _snap_vertices(self, level: Expr, signs: np.ndarray) -> None:
        """Move vertices along their edges to nearby zeros, and set their `signs` to 0."""
        mesh, (edges, fractions) = self.triangulation, self._find_zeros(level, signs)
        pairs = np.take_along_axis(mesh.edges.ends[edges], (fractions > 0.5)[:, None] ^ [0, 1], 1)
        fractions = np.minimum(fractions, 1 - fractions)
        has_copies = np.bincount(mesh.representatives)[mesh.representatives] > 1
        is_movable = (self.is_on_level[pairs[:, 0]] <= self.is_on_level[pairs[:, 1]]).all(1)
        is_movable &= (fractions < _SNAP_FRACTION) & ~has_copies[pairs[:, 0]]
        order = np.flatnonzero(is_movable)[fractions[is_movable].argsort(kind="stable")]
        vertices, first = np.unique(pairs[order, 0], return_index=True)
        near, far = mesh.points[pairs[order[first]].T]
        targets = near + fractions[order[first], None] * (far - near)
        signs[self._move_vertices(vertices, targets, signs == 0)] = 0

    def _split_edges(self, level: Expr, signs: np.ndarray) -> np.ndarray:
        """Add a vertex at each remaining zero. Returns the extended `signs`."""
        mesh, (crossed, fractions) = self.triangulation, self._find_zeros(level, signs)
        copies, by_edge = mesh.edges.representatives, np.full((2, len(mesh.edges.ends)), np.nan)
        by_edge[0, copies[crossed]] = by_edge[1, crossed] = fractions
        edges = np.flatnonzero(np.isfinite(by_edge[0, copies]))
        edges = edges[np.lexsort([copies[edges], mesh.lengths[edges]])]
        fractions, ends = by_edge[0, copies[edges]], mesh.edges.ends[edges]
        self.triangulation, parents = mesh.split_edges(edges, fractions)
        self.signs, self.parents = self.signs[parents], self.parents[parents]
        self.is_on_level = np.vstack([self.is_on_level, self.is_on_level[ends].all(1)])
        # A periodic copy is split too, even if the level has no zero there.
        values = self.domain.coordinates.evaluate(level, self.triangulation.points[len(signs) :])
        return np.hstack(
            [
                signs,
                np.where(abs(fractions - by_edge[1, edges]) < 1e-9, 0, np.where(values > 0, 1, -1)),
            ]
        )

    def _cut(self, level: Expr) -> None:
        coordinates, points = self.domain.coordinates, self.triangulation.points
        values = coordinates.evaluate(level, points)
        slopes = np.nan_to_num(abs(coordinates.evaluate_gradient(level, points)), posinf=0)
        signs = np.where(values > 0, 1, -1) * ~(
            abs(values) <= slopes @ (_ROUNDING * self.domain.size)
        )
        if signs.min() < 0 < signs.max():
            self._snap_vertices(level, signs)
            signs = self._split_edges(level, signs)
        cell_signs = np.sign(signs[self.triangulation.cells].sum(1)).astype(np.int8)
        self.levels.append(level)
        self.signs = np.column_stack([self.signs, cell_signs])
        self.is_on_level = np.column_stack([self.is_on_level, signs == 0])
        # A zero on the chord of an earlier level moves to the intersection of both.
        is_on_earlier_level = self.is_on_level[:, 2 * len(self.domain) : -1].any(1)
        if len(corners := np.flatnonzero((signs == 0) & is_on_earlier_level)):
            starts = self.triangulation.points[corners]
            targets = project_points(self.domain, self.levels, starts, self.is_on_level[corners])
            self._move_vertices(corners, targets, np.zeros(len(signs), bool))

    def evaluate_condition(self, condition: Expr) -> np.ndarray:
        """For each cell. Comparisons use the cell's sides, since a centre can be past a curve."""
        names = {level: f"<side {index}>" for index, level in enumerate(self.levels)}
        rebuilt: dict[Expr, Expr] = {}
        for node in sort_topologically([condition]):
            if node.op in ("positive", "nonnegative") and node.args[0] in names:
                rebuilt[node] = apply(node.op, variable(names[node.args[0]]))
            else:
                rebuilt[node] = (
                    apply(node.op, *map(rebuilt.__getitem__, node.args)) if node.args else node
                )
        centres = self.triangulation.points[self.triangulation.cells].mean(1)
        all_names = (*self.domain.names, *(f"<side {k}>" for k in range(len(self.levels))))
        program = compile_program((rebuilt[condition],), all_names)
        return np.asarray(program(np.column_stack([centres, self.signs]))[:, 0] != 0)

    @np.errstate(all="ignore")
    def compute_bulges(self, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The displacement [edges, d] that takes each edge's middle to its levels.

        It is zero where it would distort one of the cells `is_used`. The second result is each
        edge's distance to its levels in any case.
        """
        mesh, element = self.triangulation, get_element(len(self.domain))
        ends, by_cell, _ = mesh.edges
        masks = self.is_on_level[ends[:, 0]] & self.is_on_level[ends[:, 1]]
        is_curved, bulges = np.zeros(len(ends), bool), np.zeros((len(ends), len(self.domain)))
        for k in range(2 * len(self.domain), len(self.levels)):
            sides = np.zeros((2, len(ends)), bool)  # A chord has cells on one side only.
            if masks[:, k].any():
                sides[(self.signs[:, k, None] > 0).astype(int), by_cell] = True
            masks[:, k] &= sides.all(0)
            is_curved |= masks[:, k]
        middles = mesh.points[ends[is_curved]].mean(1)
        bulges[is_curved] = (
            project_points(self.domain, self.levels, middles, masks[is_curved]) - middles
        )
        distances = np.fmin(np.linalg.norm(bulges, axis=1), mesh.lengths)
        bulges[
            (distances > mesh.lengths / 2) | (distances < _ROUNDING * self.domain.size.max())
        ] = 0
        indices = np.flatnonzero(is_used & bulges.any(1)[by_cell].any(1))
        vertices, cell_edges = mesh.points[mesh.cells[indices]], by_cell[indices]
        straight = (vertices[:, 1:] - vertices[:, :1]).mT[:, None]
        gradients = 2 * element.evaluate_gradients(element.nodes)[:, len(self.domain) + 1 :]
        while True:
            curved = straight + bulges[cell_edges].mT[:, None] @ gradients
            is_valid = (np.linalg.det(curved) / np.linalg.det(straight) > _MIN_VOLUME_RATIO).all(1)
            if is_valid.all() or not bulges[cell_edges[~is_valid]].any():
                return bulges, distances
            bulges[cell_edges[~is_valid]] = 0
