"""A stored solution whose fronts are the zero sets of networks."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from kanlab.core.predictor import Predictor
from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import Domain
from kanlab.numerics.jet import Channels
from kanlab.pde.field import Field
from kanlab.pde.scaling import Scaling
from kanlab.pde.slices import append_coordinates, select_slice, trace_components


class LevelSetPredictor(Predictor):
    """Each of `levels` is negative inside a set, such as a contact set or a phase."""

    labels: dict[str, int]
    """For each level, its name in the column `label_column`, and its value in `mask_name`."""
    label_column: ClassVar[str]
    mask_name: ClassVar[str]
    obstacles: Mapping[int, Expr]

    def __init__(self, domain: Domain, scaling: Scaling, levels: Sequence[Field]) -> None:
        super().__init__(domain)
        self.scaling, self.obstacles = scaling, {}
        self.levels: Any = nn.ModuleList(levels)

    def classify_points(self, index: int, points: Tensor) -> Tensor:
        """Whether the level with this index encloses points [seeds, n, d], as [seeds, n]."""
        return self.levels[index].evaluate(self.scaling.scale_points(points)) < 0

    def is_enclosed(self, index: int, values: Sequence[float], points: np.ndarray) -> np.ndarray:
        """The same for one seed, at points [n, space] and fixed `values` of the others."""
        points = append_coordinates(points, values).clip(self.domain.low, self.domain.high)
        return self.evaluate(points, partial(self.classify_points, index))[0]

    def compute_normals(
        self, index: int, values: Sequence[float], points: np.ndarray
    ) -> np.ndarray:
        """The level's unit gradient in space, with the arguments of `is_enclosed`."""
        level, dimension = self.levels[index], points.shape[1]

        def compute_gradient(chunk: Tensor) -> Tensor:
            input_jet = level.compute_input_jet(
                self.scaling.scale_points(chunk), Channels(dimension)
            )
            return level(input_jet).first[..., 0]

        slopes = self.evaluate(append_coordinates(points, values), compute_gradient)[0]
        slopes = slopes / self.scaling.lengths[:dimension]
        return slopes / np.linalg.norm(slopes, axis=1, keepdims=True)

    def get_front_components(self, coordinates: Mapping[str, float]) -> list[np.ndarray]:
        values = select_slice(self.domain, coordinates)
        tests = (partial(self.is_enclosed, k, values) for k in range(len(self.levels)))
        return [part for test in tests for part in trace_components(self.domain.space, test)]
