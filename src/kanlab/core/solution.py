"""A trained solution, as a function of NumPy arrays."""

import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
lazy from torch.fx.experimental.proxy_tensor import make_fx

from kanlab.config.registry import resolve_component
from kanlab.core.archive import ArchiveReader, ArchiveWriter
from kanlab.core.predictor import Predictor
from kanlab.errors import UserError
from kanlab.geometry.coordinates import Coordinates, Role
from kanlab.geometry.domain import Domain
from kanlab.numerics.jet import IS_TRACING

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


def avoid_inherited_threads() -> None:
    """In a forked worker, torch would wait forever for its parent's OpenMP threads."""
    if multiprocessing.parent_process() and multiprocessing.get_start_method() == "fork":
        torch.set_num_threads(1)


class Solution:
    """A trained solution. Its methods take points [n, d] with the columns `columns`.

    All values are in the problem's own units. Outside a PDE's domain they are NaN.
    """

    def __init__(self, predictor: Predictor, columns: Sequence[str], seed: int) -> None:
        self.predictor, self.columns, self.seed = predictor, tuple(columns), seed
        self.result: dict[str, Any] = {}
        """The content of result.json, once it is loaded from a directory."""
        self._order = [self.columns.index(name) for name in predictor.domain.names]

    def __call__(self, points: ArrayLike) -> np.ndarray:
        """u as [n] for a PDE, or the learned terms as [n, len(learn)] for an ODE."""
        return self._evaluate_inside(points, self.predictor)

    def compute_gradient(self, points: ArrayLike) -> np.ndarray:
        """The derivatives by each column: [n, d] for a PDE, and [n, len(learn), d] for an ODE."""

        @torch.enable_grad()
        def differentiate(chunk: Tensor) -> Tensor:
            chunk = chunk.clone().requires_grad_()
            values = self.predictor(chunk)
            slopes = [
                torch.autograd.grad(column.sum(), chunk, retain_graph=True)[0]
                for column in values.reshape(*values.shape[:2], -1).unbind(2)
            ]
            return torch.stack(slopes, 2).reshape(*values.shape, -1)

        return self._evaluate_inside(points, differentiate)[..., np.argsort(self._order)]

    def get_front(self, **coordinates: float) -> np.ndarray:
        """Points [m, space dimension] of the free boundary, in order along each of its curves.

        Name the time, as in `get_front(t=0.5)`, if the problem has one.
        """
        empty = np.empty((0, len(self.columns) - len(coordinates)))
        return np.vstack([empty, *self.get_front_components(**coordinates)])

    def get_front_components(self, **coordinates: float) -> list[np.ndarray]:
        """Those points as one array for each connected part of the free boundary."""
        axes = self.predictor.domain.coordinates.get_axes(Role.SPACE)
        order = np.argsort([self._order[axis] for axis in axes])
        return [part[:, order] for part in self.predictor.get_front_components(coordinates)]

    def simulate_trajectory(
        self, initial_state: ArrayLike, times: ArrayLike, inputs: ArrayLike | None = None
    ) -> np.ndarray:
        """An ODE's states [len(times), states] under the model that validated best.

        Args:
            initial_state: The states at times[0].
            times: Increasing times.
            inputs: The problem's inputs at those times, [len(times), inputs], if it has any.
        """
        state, times = np.asarray(initial_state, float), np.asarray(times, float)
        inputs = None if inputs is None else np.asarray(inputs, float)
        return self.predictor.simulate_trajectory(state, times, inputs)

    def export_module(self) -> nn.Module:
        """A module of plain torch operations, from points [n, d] to what calling this gives.

        It is differentiable to any order, needs no kanlab code, and `torch.export` accepts it.
        """
        predictor, dtype, order = self.predictor, self.predictor.dtype, torch.tensor(self._order)

        def forward(points: Tensor) -> Tensor:
            points = points.index_select(1, order)
            is_inside = predictor.domain.contains_points(points)
            values = predictor(points.to(dtype).unsqueeze(0))[0]
            return torch.where(is_inside.view(-1, *[1] * (values.ndim - 1)), values, torch.nan)

        token = IS_TRACING.set(True)
        try:
            # The number of points stays symbolic, so it must differ from every other size.
            example = torch.zeros(10_007, len(self.columns), dtype=dtype)
            return make_fx(
                forward, tracing_mode="symbolic", pre_dispatch=True, _allow_non_fake_inputs=True
            )(example)
        finally:
            IS_TRACING.reset(token)

    def _evaluate_inside(
        self, points: ArrayLike, function: Callable[[Tensor], Tensor]
    ) -> np.ndarray:
        avoid_inherited_threads()
        array, domain = np.asarray(points, dtype=float), self.predictor.domain
        if array.ndim != 2 or array.shape[1] != len(self.columns):
            raise UserError(
                f"points have shape {array.shape}; give [n, {len(self.columns)}], "
                f"with columns {', '.join(self.columns)}"
            )
        array = array[:, self._order]
        values = self.evaluate(np.nan_to_num(array).clip(*domain.get_limits()), function)
        values[~domain.contains_points(torch.from_numpy(array)).numpy()] = np.nan
        return values

    def evaluate(
        self, points: np.ndarray, function: Callable[[Tensor], Tensor] | None = None
    ) -> np.ndarray:
        """As `Predictor.evaluate`: with the domain's column order, and without masking."""
        return self.predictor.evaluate(points, function)[0]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The content of weights.npz."""
        archive, predictor, domain = ArchiveWriter(), self.predictor, self.predictor.domain
        return archive.finish(
            {
                "type": predictor.identifier,
                "dtype": str(predictor.dtype).removeprefix("torch."),
                "seed": self.seed,
                "columns": self.columns,
                "coordinates": dict(zip(domain.names, domain.coordinates.roles, strict=True)),
                "bounds": domain.bounds,
                "region": {name: archive.add_formulas([f])[0] for name, f in domain.region},
                "predictor": predictor.to_record(archive),
            }
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Formulas compare by identity, so a copy must intern them again."""
        return restore_solution, (self.to_arrays(),), {"result": self.result}


def restore_solution(arrays: Mapping[str, np.ndarray]) -> Solution:
    """The inverse of `Solution.to_arrays`."""
    avoid_inherited_threads()
    archive = ArchiveReader(arrays)
    record, roles = archive.record, archive.record["coordinates"]
    coordinates = Coordinates(tuple(roles), tuple(map(Role, roles.values())))
    indices = record.get("region", {})
    region = tuple(zip(indices, archive.get_formulas(indices.values()), strict=True))
    domain = Domain(coordinates, tuple(map(tuple, record["bounds"])), region)
    component = resolve_component("predictor", record["type"], Predictor, allow_import=False)
    predictor = component.from_record(domain, record["predictor"], archive)
    return Solution(predictor.to(_DTYPES[record["dtype"]]), record["columns"], record["seed"])
