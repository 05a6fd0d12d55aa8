"""The trainable unknowns: constants, and cubic splines with a roughness penalty."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
lazy from scipy.interpolate import BSpline

from kanlab.core.collocation import ResidualTerm, Sample
from kanlab.core.method import register_seed_buffer
from kanlab.expressions.derivatives import SOLUTION
from kanlab.expressions.graph import Expr, apply, to_expression, variable
from kanlab.expressions.splines import Spline
from kanlab.geometry.domain import Domain
from kanlab.network import Layer, weight
from kanlab.numerics.jet import Jet, evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.inverse.unknowns import InverseData, list_unknown_variables, parse_variable_name
from kanlab.pde.scaling import Scaling

_INTERVALS = {1: 24, 2: 9, 3: 3}  # Along each axis, by the number of a function's coordinates.
_DEGREE = 3
_PENALTY_ORDER = 3
# Of the readings' mean squared misfit. At the end it is far below the equations' weights, so that
# the networks cannot follow the noise. At the start they fit the readings, and lead the unknowns.
_INITIAL_WEIGHT, _FINAL_WEIGHT = 3000, 5
READINGS, PRIOR = "readings", "roughness"


class _Coefficients(Layer):
    """Linear combinations of the weights. The input's channels hold one set of factors each."""

    def __init__(self, count: int, seed_count: int) -> None:
        super().__init__()
        self.values = weight(torch.zeros(seed_count, count, dtype=torch.float64))

    def transform(self, x: Jet) -> Jet:
        return Jet(x.data @ self.values[:, None, :, None])

    def add_jacobian(self, x: Jet, cotangent: Tensor, out: Tensor) -> None:
        out += (cotangent.mT @ x.data)[:, :, 0]


@cache
def _list_formula_variables(formulas: tuple[Expr, ...]) -> list[str]:
    return list_unknown_variables(formulas)


class InverseModel(nn.Module):
    """For a dimensionless domain. An unknown is its initial value, changed by a spline or a weight.

    Without unknowns, it only evaluates formulas.
    """

    penalties: Tensor
    """For each unknown, the weight of its roughness relative to a reading's squared misfit."""

    def __init__(self, data: InverseData, domain: Domain, seeds: Sequence[int]) -> None:
        super().__init__()
        self.data, self.domain, self.unknowns = data, domain, {u.name: u for u in data.unknowns}
        self.shapes = {
            name: [_INTERVALS[len(u.coordinates)] + _DEGREE for _ in u.coordinates]
            for name, u in self.unknowns.items()
        }
        ends = [0, *accumulate(map(math.prod, self.shapes.values()))]
        self.columns = dict(
            zip(self.unknowns, (slice(*pair) for pair in pairwise(ends)), strict=True)
        )
        self.size, self.reading_weight = ends[-1], float(_FINAL_WEIGHT)
        if self.unknowns:
            self.coefficients = _Coefficients(self.size, len(seeds))
            register_seed_buffer(self, "penalties", [1.0] * len(self.unknowns), len(seeds))
            noise = RandomStreams(seeds, "noise").normal(len(data.values)) * data.simulated_noise
            self.readings = torch.from_numpy(data.values) + noise

    def reduce_weight(self, progress: float) -> None:
        """`progress` counts warm-up periods since training began."""
        self.reading_weight = float(
            np.clip(_INITIAL_WEIGHT * 0.1 ** (progress - 1.5), _FINAL_WEIGHT, _INITIAL_WEIGHT)
        )

    def get_scale(self, name: str) -> float:
        return abs(self.unknowns[name].initial_value) or 1

    def _list_knots(self, name: str) -> list[np.ndarray]:
        axes = map(self.domain.names.index, self.unknowns[name].coordinates)
        return [
            np.pad(np.linspace(*self.domain.bounds[axis], size - _DEGREE + 1), _DEGREE, "edge")
            for axis, size in zip(axes, self.shapes[name], strict=True)
        ]

    def compute_basis(
        self, name: str, points: np.ndarray, orders: Sequence[str] = ()
    ) -> np.ndarray:
        """The factor of each weight in an unknown or its derivative, at points [..., d]."""
        basis = np.ones((*points.shape[:-1], 1))
        for coordinate, knots in zip(
            self.unknowns[name].coordinates, self._list_knots(name), strict=True
        ):
            spline = BSpline(knots, np.eye(len(knots) - _DEGREE - 1), _DEGREE)
            factors = spline(
                points[..., self.domain.names.index(coordinate)], orders.count(coordinate)
            )
            basis = (basis[..., None] * factors[..., None, :]).reshape(*points.shape[:-1], -1)
        padding = self.columns[name].start, self.size - self.columns[name].stop
        return np.pad(basis, [*[(0, 0)] * (points.ndim - 1), padding])

    def convert_change(self, name: str, change: Any, exponentiate: Callable[[Any], Any]) -> Any:
        """An unknown's value, from its weight or its spline's value."""
        unknown = self.unknowns[name]
        if unknown.is_positive:
            return unknown.initial_value * exponentiate(change)
        return unknown.initial_value + self.get_scale(name) * change

    def append_variables(self, names: Sequence[str], points: Tensor, state: Tensor) -> Tensor:
        """`state` [seeds, n, k], then the named variables at points [seeds, n, d]."""
        if not names:
            return state
        parts, array = list(map(parse_variable_name, names)), points.numpy(force=True)
        basis = np.stack([self.compute_basis(name, array, orders) for name, orders in parts], 2)
        changes = self.coefficients(Jet(points.new_tensor(basis))).data.unbind(2)
        values = [
            self.get_scale(name) * change
            if orders
            else self.convert_change(name, change, torch.exp)
            for (name, orders), change in zip(parts, changes, strict=True)
        ]
        return torch.cat([state, *values], 2)

    def evaluate(self, formulas: Sequence[Expr], points: Tensor, u: Tensor | None = None) -> Tensor:
        """Formulas at points [seeds, n, d], with u as [seeds, n, 1] if they depend on it."""
        names = _list_formula_variables(tuple(formulas))
        state = points if u is None else torch.cat([points, u], 2)
        arguments = [*self.domain.names, *[SOLUTION.name] * (u is not None), *names]
        return evaluate_formulas(formulas, arguments, self.append_variables(names, points, state))

    def list_differences(self) -> list[np.ndarray]:
        """For each unknown, the rows [r, size] whose squares sum to its roughness."""
        blocks = []
        for name, shape in self.shapes.items():
            identity = np.eye(self.size)[self.columns[name]].reshape(*shape, self.size)
            rows = [
                np.diff(identity, _PENALTY_ORDER, axis).reshape(-1, self.size)
                for axis in range(len(shape))
            ]
            blocks.append(np.vstack([np.empty((0, self.size)), *rows]))
        return blocks

    def create_terms(self, predict: Callable[[Tensor], Tensor]) -> list[ResidualTerm]:
        """The misfit of `predict`, from points [seeds, n, d] to [seeds, n], and the roughness."""
        if not self.unknowns:
            return []
        blocks, count = self.list_differences(), len(self.data.values)

        def sample_readings(streams: RandomStreams) -> Sample:
            points = self.penalties.new_tensor(self.data.points).expand(len(streams), -1, -1)
            return Sample(points, (points, self.readings.to(points), self.reading_weight**0.5))

        def sample_prior(streams: RandomStreams) -> Sample | None:
            if not (sizes := list(map(len, blocks))) or not sum(sizes):
                return None
            weights = self.penalties.repeat_interleave(self.penalties.new_tensor(sizes).long(), 1)
            rows = self.penalties.new_tensor(np.vstack(blocks)) * (
                weights * self.reading_weight * sum(sizes) / count
            ).sqrt().unsqueeze(2)
            return Sample(
                rows.new_zeros((*rows.shape[:2], len(self.domain))), (Jet.constant(rows),)
            )

        return [
            ResidualTerm(
                sample_readings,
                lambda x, values, factor: {READINGS: factor * (predict(x) - values)},
                {READINGS: 1},
            ),
            ResidualTerm(
                sample_prior, lambda rows: {PRIOR: self.coefficients(rows).value}, {PRIOR: 1}
            ),
        ]

    def derive_values(self, scaling: Scaling) -> dict[str, Expr]:
        """The first seed's unknowns, as formulas in the user's units."""
        values = {}
        for name, unknown in self.unknowns.items():
            weights = self.coefficients.values[0, self.columns[name]].double().numpy(force=True)
            change = to_expression(float(weights[0]))
            if unknown.coordinates:
                axes = map(self.domain.names.index, unknown.coordinates)
                knots = (
                    scaling.origin[k] + scaling.lengths[k] * part
                    for k, part in zip(axes, self._list_knots(name), strict=True)
                )
                spline = Spline(tuple(knots), weights.reshape(self.shapes[name]).copy())
                change = apply(spline, *map(variable, unknown.coordinates))
            values[name] = self.convert_change(name, change, partial(apply, "exp"))
        return values
