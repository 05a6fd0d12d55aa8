"""A conforming simplex mesh of a box, changed only by splitting edges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kanlab.geometry.domain import Domain
from kanlab.mesh.element import MESH_TYPES, get_element


class Edges(NamedTuple):
    ends: np.ndarray
    """[edges, 2] vertices. Periodic copies of an edge have the same direction."""
    by_cell: np.ndarray
    """[cells, edges of a cell]"""
    representatives: np.ndarray
    """For each edge, the first of its periodic copies."""


def compute_signed_volumes(vertices: np.ndarray) -> np.ndarray:
    """Of simplices [n, d + 1, d]."""
    return np.asarray(
        np.linalg.det(vertices[:, 1:] - vertices[:, :1]) / math.factorial(vertices.shape[2])
    )


@dataclass(frozen=True)
class Triangulation:
    points: np.ndarray
    """[vertices, d]"""
    cells: np.ndarray
    """[cells, d + 1] vertices"""
    representatives: np.ndarray
    """For each vertex, the one among its periodic copies that stands for them all."""

    @classmethod
    def create(
        cls, domain: Domain, counts: Sequence[int], periodic_axes: Sequence[int] = ()
    ) -> Self:
        """A grid with `counts` along each axis. A periodic axis needs at least 3."""
        grid = MESH_TYPES[len(domain)].init_tensor(*domain.create_axes(counts))
        indices = ((grid.p.T - domain.low) / domain.size * counts).round().astype(int)
        indices[:, periodic_axes] %= np.array(counts)[list(periodic_axes)]
        _, first, inverse = np.unique(indices, True, True, axis=0)
        return cls(grid.p.T.copy(), grid.t.T.astype(int), first[inverse.ravel()])

    @cached_property
    def edges(self) -> Edges:
        count = len(self.points)
        pairs = self.cells[:, get_element(self.points.shape[1]).edges]
        keys = np.minimum(*pairs.T).T * count + np.maximum(*pairs.T).T
        keys, by_cell = np.unique(keys, return_inverse=True)
        ends, representatives = np.column_stack(np.divmod(keys, count)), np.arange(len(keys))
        if (self.representatives != np.arange(count)).any():
            ends = np.take_along_axis(ends, self.representatives[ends].argsort(1), 1)
            _, first, inverse = np.unique(self.representatives[ends] @ [count, 1], True, True)
            representatives = first[inverse]
        return Edges(ends, by_cell, representatives)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Of the edges, equal to the last bit between periodic copies."""
        starts, ends = self.points[self.edges.ends.T]
        return np.asarray(np.linalg.norm(ends - starts, axis=1)[self.edges.representatives])

    @cached_property
    def volumes(self) -> np.ndarray:
        return abs(compute_signed_volumes(self.points[self.cells]))

    def split_edges(
        self, edges: np.ndarray, fractions: np.ndarray
    ) -> tuple[Triangulation, np.ndarray]:
        """Add a vertex on each of `edges`, which must include their periodic copies.

        Every cell splits its edges from the last one to the first, so that neighbours conform.
        The new vertices follow the old ones, in that order. Returns each cell's parent too.
        """
        (ends, by_cell, copies), count = self.edges, len(self.points)
        starts, stops = self.points[ends[edges].T]
        points = np.vstack([self.points, starts + fractions[:, None] * (stops - starts)])
        new_vertices = np.full(len(ends), -1)
        new_vertices[edges] = count + np.arange(len(edges))
        local_edges = get_element(points.shape[1]).edges
        cells = self.cells
        middles = new_vertices[by_cell]
        parents = np.arange(len(by_cell))
        parts = []
        while len(cells):
            vertices = middles.max(1)
            is_split = vertices >= 0
            parts.append((cells[~is_split], parents[~is_split]))
            replaced = local_edges[middles[is_split].argmax(1)].ravel()
            indices = np.flatnonzero(is_split).repeat(2)
            cells, middles, parents = cells[indices], middles[indices], parents[indices]
            cells[np.arange(len(cells)), replaced] = vertices[indices]
            middles[(local_edges == replaced[:, None, None]).any(2)] = -1
        cells, parents = map(np.concatenate, zip(*parts, strict=True))
        representatives = np.hstack([self.representatives, new_vertices[copies[edges]]])
        return Triangulation(points, cells, representatives), parents

    def refine(self, bisection_counts: np.ndarray) -> Triangulation:
        """Bisect each cell at least that often, by longest edges (Plaza and Carey, 2000)."""
        mesh, max_volumes = self, 1.001 * self.volumes / 2.0**bisection_counts
        while (is_coarse := mesh.volumes > max_volumes).any():
            _, by_cell, copies = mesh.edges
            order = np.lexsort([copies, mesh.lengths])
            by_cell = copies[by_cell]
            longest = by_cell[np.arange(len(by_cell)), order.argsort()[by_cell].argmax(1)]
            is_marked = np.zeros(len(copies), bool)
            while is_coarse.any():
                is_marked[longest[is_coarse]] = True
                is_coarse = is_marked[by_cell].any(1) & ~is_marked[longest]
            edges = order[is_marked[copies[order]]]
            mesh, parents = mesh.split_edges(edges, np.full(len(edges), 0.5))
            max_volumes = max_volumes[parents]
        return mesh
