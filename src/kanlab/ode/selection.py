"""The best subsets of a linear model's columns, by a cost for each one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

type Subset = frozenset[int]

_MAX_BASES = 2000
_MAX_PAIRS = 20_000  # Of a base and a candidate to add to it.
_RIDGE = 1e-13
_ROUNDS, _BEAM_WIDTH = 3, 4


@dataclass(frozen=True)
class Candidates:
    """The columns of min |target - matrix c|^2, for candidates with up to two inner constants."""

    target: np.ndarray
    """[rows]"""
    columns: np.ndarray
    """[rows, candidates]"""
    derivatives: np.ndarray
    """By the inner constants: [rows, m]."""
    owners: np.ndarray
    """The candidate that each derivative belongs to, in increasing order."""
    costs: np.ndarray
    """[candidates]"""
    labels: np.ndarray
    """[candidates]. Variants of one term have the same label, and exclude one another."""


class SubsetSearch:
    """Scores many bases at once, each alone and with every single candidate added.

    The added candidate's inner constants are free. Those of the base's members are fixed.
    """

    def __init__(self, candidates: Candidates, row_count: float, min_error: float) -> None:
        self.candidates, self.row_count, self.min_error = candidates, row_count, min_error
        self.count = count = len(candidates.costs)
        matrix = np.column_stack([candidates.columns, candidates.derivatives])
        self.matrix = matrix = matrix / np.linalg.norm(matrix, axis=0).clip(min=1e-300)
        self.products = candidates.target @ matrix
        self.total = candidates.target @ candidates.target
        self.squares = np.einsum("ij,ij->j", matrix, matrix)
        self.groups = [np.arange(count)]
        is_first = np.diff(candidates.owners, prepend=-1) > 0
        for mask in (is_first, ~is_first):  # Each candidate's derivative, or else a copy of itself.
            group = np.arange(count)
            group[candidates.owners[mask]] = count + np.flatnonzero(mask)
            self.groups += [group] * bool(mask.any())
        self.inner = {
            (a, b): np.einsum("ij,ij->j", matrix[:, self.groups[a]], matrix[:, self.groups[b]])
            for b, a in combinations(range(len(self.groups)), 2)
        } | {(a, a): self.squares[group] for a, group in enumerate(self.groups)}
        self.gram_rows: dict[int, np.ndarray] = {}
        self.scores: dict[Subset, tuple[float, float]] = {}
        """The deviance and the cost of each promising subset."""
        self.visited: set[Subset] = set()

    def _compute_deviances(self, errors: np.ndarray) -> np.ndarray:
        """From sums of squares, with a free noise scale."""
        return np.asarray(self.row_count * np.log(np.maximum(errors, 0) + self.min_error))

    def get_score(self, subset: Subset, cost_factor: float = 1) -> float:
        deviance, cost = self.scores[subset]
        return deviance + cost_factor * cost

    def get_gram_rows(self, indices: Sequence[int]) -> np.ndarray:
        if missing := [index for index in indices if index not in self.gram_rows]:
            self.gram_rows |= zip(missing, self.matrix[:, missing].T @ self.matrix, strict=True)
        return np.reshape([self.gram_rows[index] for index in indices], (-1, len(self.products)))

    def _expand_equal_sizes(self, bases: np.ndarray) -> None:
        members, inverse = np.unique(bases, return_inverse=True)
        gram_rows = self.get_gram_rows(members.tolist())[inverse.reshape(bases.shape)]
        gram = np.take_along_axis(gram_rows, bases[:, None], 2)
        values, vectors = np.linalg.eigh(gram)
        whitening = vectors.mT / np.sqrt(values.clip(min=_RIDGE))[..., None]
        projections, fitted = whitening @ gram_rows, np.matvec(whitening, self.products[bases])
        base_errors = self.total - np.square(fitted).sum(1)
        slopes = self.products - np.vecmat(fitted, projections)
        errors, parts = base_errors[:, None], [projections[..., group] for group in self.groups]
        lower: dict[tuple[int, int], np.ndarray] = {}
        solved: list[np.ndarray] = []
        for a, group in enumerate(self.groups):  # A Cholesky factorisation for each candidate.
            for b in range(a + 1):
                entry = self.inner[a, b] - np.einsum("bsc,bsc->bc", parts[a], parts[b])
                entry = entry - sum(lower[a, k] * lower[b, k] for k in range(b))
                is_regular = entry > 100 * _RIDGE
                diagonal = np.sqrt(np.where(is_regular, entry, np.inf))
                lower[a, b] = diagonal if a == b else entry / lower[b, b]
            known = sum(lower[a, k] * solved[k] for k in range(a))
            solved.append((slopes[:, group] - known) / lower[a, a])
            errors = errors - solved[-1] ** 2
        costs, labels = self.candidates.costs, self.candidates.labels
        base_costs, base_deviances = costs[bases].sum(1), self._compute_deviances(base_errors)
        deviances, totals = self._compute_deviances(errors), base_costs[:, None] + costs
        deviances[(labels[bases][..., None] == labels).any(1)] = np.inf
        rows, count = bases.tolist(), min(4 * _BEAM_WIDTH, deviances.size - 1)
        for flat in np.argpartition(deviances + totals, count, None)[: count + 1].tolist():
            base, added = divmod(flat, self.count)
            self._record([*rows[base], added], deviances[base, added], totals[base, added])
        for base in np.argsort(base_deviances + base_costs)[: 2 * _BEAM_WIDTH].tolist():
            self._record(rows[base], base_deviances[base], base_costs[base])

    def _record(self, indices: list[int], deviance: float, cost: float) -> None:
        if deviance < self.scores.get(subset := frozenset(indices), (math.inf,))[0]:
            self.scores[subset] = float(deviance), float(cost)

    def expand(self, bases: Iterable[Subset]) -> None:
        new_bases = [base for base in dict.fromkeys(bases) if base not in self.visited]
        self.visited.update(new_bases)
        for size in {len(base) for base in new_bases}:
            rows = [sorted(base) for base in new_bases if len(base) == size]
            self._expand_equal_sizes(np.array(rows, int).reshape(len(rows), size))

    def _eliminate_backward(self, indices: list[int], max_size: int) -> list[Subset]:
        """Drop the least significant column each time."""
        gram, path = self.get_gram_rows(indices)[:, indices], []
        inverse = np.linalg.inv(gram + 1e3 * _RIDGE * np.eye(len(indices)))
        coefficients, retained = inverse @ self.products[indices], list(range(len(indices)))
        while retained:
            significance = coefficients[retained] ** 2 / abs(inverse.diagonal()[retained])
            k = retained.pop(int(np.argmin(significance)))
            ratios = inverse[k] / inverse[k, k]
            coefficients = coefficients - ratios * coefficients[k]
            inverse = inverse - np.outer(ratios, inverse[k])
            path += [frozenset(indices[j] for j in retained)] * (len(retained) <= max_size)
        return path

    def rank(self, count: int, max_size: int, cost_factor: float = 1) -> list[Subset]:
        """The best subsets in order, with one variant for each set of labels."""
        subsets = [subset for subset in self.scores if len(subset) <= max_size]
        ranked: dict[Subset, Subset] = {}
        for subset in sorted(subsets, key=lambda subset: self.get_score(subset, cost_factor)):
            ranked.setdefault(frozenset(self.candidates.labels[list(subset)].tolist()), subset)
            if len(ranked) == count:
                break
        return list(ranked.values())

    def search(self, core: list[int], current: Subset, max_size: int) -> None:
        """Try all small subsets of the `core` candidates, then improve the best ones locally."""
        bases = [current, *self._eliminate_backward(core, max_size)]
        for size in range(min(len(core), max_size) + 1):
            total = len(bases) + math.comb(len(core), size)
            if size > 1 and total > min(_MAX_BASES, _MAX_PAIRS / self.count):
                break
            bases += map(frozenset, combinations(core, size))
        parents = [current]
        for _ in range(_ROUNDS):
            for parent in parents:
                bases += [parent, *(parent - {index} for index in parent)]
            self.expand(bases)
            parents, bases = self.rank(_BEAM_WIDTH, max_size), []
