"""The contact set of a finite element solution, with its front to a fraction of a cell."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from kanlab.expressions.intervals import compute_bounds
from kanlab.geometry.coordinates import Function
from kanlab.geometry.interface import OrientedPoints
from kanlab.mesh.mesh import label_components
from kanlab.pde.front_reference import DiscreteFront
from kanlab.pde.obstacle.discrete_bounds import DiscreteBounds

ROUNDING = 1e-9
"""Of a force or a gap, in dimensionless units."""
_WEAK_FORCE = 0.01  # Of the mean contact force. Below it, contact is degenerate.
_SOLVER_ERROR = 1e-7  # Of a gap, from ending the Newton steps.
_NEIGHBOUR_COUNT = 13
_PROBE_DISTANCE = 1.5  # In cell sizes.


def _smooth_surface(front: DiscreteFront) -> DiscreteFront:
    """Fit each point to its neighbours on the same side. Tetrahedra make single points noisy."""
    (points, normals), sizes = front
    distances, indices = KDTree(points).query(points, _NEIGHBOUR_COUNT)
    indices = np.where(distances < 2 * sizes[:, None], indices, np.arange(len(points))[:, None])
    for _ in range(2):
        is_aligned = np.vecdot(normals[indices], normals[:, None]) > 0
        sums = (normals[indices] * is_aligned[..., None]).sum(1)
        normals = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    # A chord of a sphere is orthogonal to the mean of the normals at its ends.
    heights = np.vecdot(points[indices] - points[:, None], normals[indices] + normals[:, None]) / 2
    shifts = np.median(heights * is_aligned, axis=1)
    return DiscreteFront(OrientedPoints(points, normals).shift(shifts), sizes)


@dataclass(frozen=True)
class DiscreteContact:
    """Contact with one obstacle, in dimensionless units. Arrays are indexed by cell."""

    problem: DiscreteBounds
    side: int
    w: np.ndarray

    @cached_property
    def gaps(self) -> np.ndarray:
        """The gap's coefficients, [cells, nodes]."""
        return np.asarray(
            self.side * (self.w[self.problem.mesh.dofs] - self.problem.obstacles[self.side])
        )

    @cached_property
    def signed_forces(self) -> np.ndarray:
        """The force that contact would need at each quadrature point: negative if it would pull."""
        force = self.problem.equations.derive_force(self.side)
        return self.side * np.nan_to_num(
            self.problem.evaluate(force, self.problem.rule.points), posinf=0, neginf=0
        )

    @cached_property
    def forces(self) -> np.ndarray:
        return np.asarray(abs(self.signed_forces).mean(1))

    @cached_property
    def penetrations(self) -> np.ndarray:
        """How far the obstacle may pass through u, also between the points that sample it."""
        problem, formula = self.problem, self.problem.equations.obstacles[self.side]
        obstacle, u = problem.evaluate(formula, problem.rule.points), problem.compute_values(self.w)
        depths = (self.side * (obstacle - u)).max(1) + 3 * problem.obstacle_errors[self.side]
        # An unresolved oscillation has a large interpolation error, but stays within its range.
        cells, mesh = np.flatnonzero(~problem.is_resolved[self.side]), problem.mesh
        nodes = mesh.nodes[cells]
        (interval,), _ = compute_bounds([formula], mesh.domain.names, nodes.min(1), nodes.max(1))
        extremes = interval.high if self.side == 1 else interval.low
        depths[cells] = np.minimum(depths[cells], (self.side * (extremes - u[cells].T)).max(0))
        return np.asarray(depths.clip(min=0))

    @cached_property
    def is_touching(self) -> np.ndarray:
        """[cells, nodes]"""
        is_on_bound = self.w == self.problem.bounds[self.side]
        return np.asarray(
            is_on_bound[self.problem.mesh.dofs] & (self.gaps < self.problem.value_errors[:, None])
        )

    @cached_property
    def is_active(self) -> np.ndarray:
        """Equal values on a boundary are no contact set."""
        return np.asarray(self.is_touching & ~self.problem.is_fixed[self.problem.mesh.dofs])

    @cached_property
    def is_covered(self) -> np.ndarray:
        """The cells in which u equals the obstacle."""
        return np.asarray(
            self.is_touching.all(1) & self.is_active.any(1) & self.problem.is_resolved[self.side]
        )

    @cached_property
    def is_on_front(self) -> np.ndarray:
        """The cells on both sides of the front. A large covered one can keep the front fixed."""
        dofs = self.problem.mesh.dofs
        is_shared = np.bincount(dofs[~self.is_covered].ravel(), minlength=len(self.w)) > 0
        return np.asarray((self.is_active & is_shared[dofs]).any(1))

    @property
    def is_on_soft_front(self) -> np.ndarray:
        """The cells on the front that are next to one in which contact would need no force."""
        dofs = self.problem.mesh.dofs
        is_shared = np.bincount(dofs[self.forces < ROUNDING].ravel(), minlength=len(self.w)) > 0
        return np.asarray(self.is_on_front & ~self.is_covered & is_shared[dofs].any(1))

    @cached_property
    def _is_on_level(self) -> np.ndarray:
        """[cells, nodes]"""
        mesh = self.problem.mesh
        by_vertex = mesh.fitted.is_on_level[:, 2 * len(mesh.domain) :][mesh.cells]
        return np.hstack([by_vertex.any(2), by_vertex[:, mesh.element.edges].all(2).any(2)])

    def find_contact_cells(self, error: float) -> np.ndarray:
        """A mask of the covered cells, and of those that lie on the obstacle to within `error`.

        Where the obstacle itself solves the equation, contact needs no force. By the maximum
        principle u lies on all of such a region or on none of it, so its mean gap decides.
        """
        mesh, is_unloaded = self.problem.mesh, self.forces < ROUNDING
        labels = label_components(mesh.dofs, is_unloaded[:, None] & ~self._is_on_level)
        excess = np.bincount(labels, mesh.volumes * (self.gaps.mean(1) - 3 * error - ROUNDING))
        return np.where(is_unloaded, excess[labels] <= 0, self.is_covered)

    def get_weak_force(self, mask: np.ndarray) -> float:
        """Below this force, a small error in u moves the front far."""
        volumes = self.problem.mesh.volumes * mask
        return ROUNDING + _WEAK_FORCE * float(self.forces @ volumes / (volumes.sum() or 1))

    def _find_front_vertices(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each side of each vertex on the front: a cell, the index in it, and a normal."""
        mesh, vertex_count = self.problem.mesh, len(self.problem.mesh.domain) + 1
        is_in_contact = np.zeros(mesh.dof_count, bool)
        is_in_contact[
            mesh.dofs[mask[:, None] | (self.is_active & (self.forces[:, None] >= ROUNDING))]
        ] = True
        is_in_contact[mesh.dofs[self.is_active & self._is_on_level]] = True
        is_in_contact &= ~self.problem.is_fixed
        is_held = is_in_contact[mesh.dofs[:, :vertex_count]]
        cells, corners = np.nonzero(is_held & ~mask[:, None])
        vertices = mesh.points[mesh.cells[cells]]
        # The obstacle of a cell beside a jump is lower, so the gap counts from the bound.
        rises = (self.gaps[:, :vertex_count] * ~is_held)[cells]
        slopes = np.linalg.solve(
            vertices[:, 1:] - vertices[:, :1], (rises[:, 1:] - rises[:, :1])[..., None]
        )[..., 0]
        lengths = np.linalg.norm(slopes, axis=1)
        order = np.flatnonzero(lengths > 0)[np.argsort(-lengths[lengths > 0])]
        keys = 2 * mesh.cells[cells, corners] + (slopes @ np.pi ** np.arange(vertex_count - 1) > 0)
        selected = order[np.unique(keys[order], return_index=True)[1]]
        return cells[selected], corners[selected], slopes[selected] / lengths[selected, None]

    @np.errstate(all="ignore")
    def trace_front(self, mask: np.ndarray, evaluate_solution: Function) -> DiscreteFront:
        """The gap grows quadratically from the front, so its square root leads back to it."""
        mesh, obstacle = self.problem.mesh, self.problem.equations.obstacles[self.side]
        cells, corners, normals = self._find_front_vertices(mask)
        vertices, sizes, dimension = mesh.nodes[cells, corners], mesh.sizes[cells], len(mesh.domain)
        probes = vertices + _PROBE_DISTANCE * sizes[:, None] * normals
        steps = (
            np.vstack([np.zeros(dimension), np.eye(dimension), -np.eye(dimension)])[:, None]
            * sizes[:, None]
            / 4
        )
        points = (probes + steps).reshape(-1, dimension)
        gaps = self.side * (evaluate_solution(points) - self.problem.evaluate(obstacle, points))
        gaps = np.where(mesh.domain.contains(points) & (gaps > 0), gaps, np.nan).reshape(
            len(steps), -1
        )
        slopes = ((gaps[1 : 1 + dimension] - gaps[1 + dimension :]) * 2 / sizes).T
        lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
        offsets = probes - 2 * gaps[0, :, None] * slopes / lengths**2 - vertices
        heights = np.vecdot(offsets, slopes / lengths) / sizes
        is_valid = (abs(heights) < 0.8) & (np.linalg.norm(offsets, axis=1) < 1.5 * sizes)
        is_pinned = self._is_on_level[cells, corners] & ~(is_valid & (heights > 0.15))
        is_located = is_valid | is_pinned
        is_aligned = (np.vecdot(slopes / lengths, normals) > 0.3) | (is_valid & ~is_pinned)
        normals = np.where(is_aligned[:, None], slopes / lengths, normals)
        points = vertices + np.where((is_valid & ~is_pinned)[:, None], offsets, 0)
        # A vertex replaces a front point only where no better point is near.
        is_located |= KDTree(points[is_located]).query(points)[0] > 2 * sizes
        # The shift separates the two sides of a contact set without thickness.
        samples = OrientedPoints(points, normals).shift(np.full(len(points), 1e-11))
        front = DiscreteFront(samples.select(is_located), sizes[is_located])
        return _smooth_surface(front) if dimension == 3 else front

    def measure_ambiguity(
        self, mask: np.ndarray, front: OrientedPoints, changes: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """How far degenerate contact could extend within the error of u, and to which point.

        `changes` is the size of the last refinement's change in each cell.
        """
        mesh = self.problem.mesh
        is_ambiguous = (self.forces < self.get_weak_force(mask)) & ~mask
        is_ambiguous &= self.gaps.max(1) < changes + _SOLVER_ERROR
        labels = label_components(
            mesh.dofs, np.broadcast_to((mask | is_ambiguous)[:, None], mesh.dofs.shape)
        )
        points = mesh.nodes[is_ambiguous & np.isin(labels, labels[mask])].mean(1)
        if not len(points) or not len(front.points):
            return 0, mesh.domain.low
        distances, nearest = KDTree(front.points).query(points)
        # A thin sliver between contact cells counts by its width.
        distances = np.minimum(distances, KDTree(mesh.nodes[mask].mean(1)).query(points)[0])
        return float(distances.max()), front.points[nearest[distances.argmax()]]
