"""Checks that an obstacle problem has finite data and a single solution."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kanlab.errors import UserError
from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import Boundary, Face, create_grid
from kanlab.mesh.boundary import find_other_components, sample_boundary
from kanlab.pde.complementarity import SIDES
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.reference import NETWORK_CELLS, find_narrow_features
from kanlab.pde.parsing import require_everywhere, require_matching_faces
from kanlab.pde.problem import PdeProblem


def require_feasibility(
    problem: PdeProblem,
    data: ObstacleEquations | GeneralEquations,
    interior: np.ndarray,
    face_points: Mapping[Boundary, np.ndarray],
) -> None:
    """The obstacles must leave room between them, and admit the boundary and initial values."""
    domain = data.domain

    def require_nonnegative(gap: Expr, points: np.ndarray, message: str) -> None:
        is_valid = domain.coordinates.evaluate(gap, points) >= -1e-9 * data.scaling.height
        remedy = "No u fits between them: change one or the other."
        require_everywhere(domain, is_valid, points, message, remedy)

    if len(data.obstacles) == 2:
        message = f"{problem.describe_key('lower')} is above problem.upper"
        require_nonnegative(data.obstacles[-1] - data.obstacles[1], interior, message)
    for face, points in face_points.items():
        subject = f"problem.boundary: on {domain.get_face_name(face)} it"
        if face not in data.boundary:
            subject = problem.describe_key("initial")
        for side, obstacle in data.obstacles.items():
            value, key = (
                data.boundary.get(face) or problem.freeze(problem.formulas["initial"]),
                SIDES[side],
            )
            relation = "below" if side == 1 else "above"
            message = f'{subject} is {relation} the obstacle problem.{key}="{problem.texts[key]}"'
            require_nonnegative(side * (value - obstacle), points, message)


@dataclass(frozen=True)
class StationaryChecks:
    problem: PdeProblem
    """For its formulas' texts."""
    data: ObstacleEquations

    def check_all(self) -> None:
        data, domain = self.data, self.data.domain
        interior, dimension = domain.sample_fixed_points(2**15), len(domain)
        axes = domain.create_axes([{1: 4096, 2: 128, 3: 32}[dimension]] * dimension)
        nodes = create_grid(axes).reshape(-1, dimension)
        nodes = nodes[domain.is_in_region(nodes)]

        def sample_face(face: Boundary) -> np.ndarray:
            points = sample_boundary(domain, face).points
            if isinstance(face, str):
                return points
            return np.vstack(
                [points, nodes[nodes[:, face.axis] == domain.bounds[face.axis][face.side]]]
            )

        for key in self.problem.formulas:
            self.problem.require_finite(key, np.vstack([interior, nodes]))
        self.problem.require_finite_faces(data.boundary, {}, sample_face)
        require_matching_faces(domain, data.periodic_axes)
        self._require_positive_coefficient(interior)
        self.problem.require_finite_faces({}, data.get_flux(data.scaling.level), sample_face)
        self._require_feasibility(interior)
        self.require_uniqueness(interior)

    def _require_positive_coefficient(self, interior: np.ndarray) -> None:
        """It may vanish on a face, as on the axis of polar coordinates, if no flux is imposed."""
        data, domain = self.data, self.data.domain
        evaluate = domain.coordinates.evaluate
        message = f"{self.problem.describe_key('coefficient')} is not positive"
        is_valid = evaluate(data.coefficient, interior) > 0
        remedy = "It must be above 0 inside the domain."
        require_everywhere(domain, is_valid, interior, message, remedy)
        for face, flux in data.get_flux(data.scaling.level).items():
            points = sample_boundary(domain, face).points
            is_valid = (evaluate(data.coefficient, points) > 0) | (evaluate(flux, points) == 0)
            cause = f"problem.flux.{domain.get_face_name(face)} cannot act, since {message}"
            require_everywhere(domain, is_valid, points, cause, "Set that flux to 0.")

    def _require_feasibility(self, interior: np.ndarray) -> None:
        """The obstacles must admit some u with the boundary values, at narrow features too."""
        data, domain = self.data, self.data.domain
        features = find_narrow_features(data, NETWORK_CELLS[len(domain)], 1e-4)
        feature_points = np.reshape([feature.point for feature in features], (-1, len(domain)))

        face_points = {}
        for face in data.boundary:
            points, normals, _ = sample_boundary(domain, face)
            if isinstance(face, Face) and not domain.region:
                points = np.vstack([points, feature_points])
                points[:, face.axis] = domain.bounds[face.axis][face.side]
            else:  # An obstacle need not be defined outside.
                points = points - 1e-12 * domain.size * normals
            face_points[face] = points
        require_feasibility(self.problem, data, np.vstack([interior, feature_points]), face_points)

    def require_uniqueness(self, interior: np.ndarray) -> None:
        """A Dirichlet face, a heat exchange or an obstacle must determine the level of u."""
        data, domain = self.data, self.data.domain
        evaluate, transfer = domain.coordinates.evaluate, data.get_transfer(data.scaling.level)
        for face, formula in transfer.items():
            points = sample_boundary(domain, face).points
            message = f"problem.flux.{domain.get_face_name(face)} grows with u"
            remedy = "It is the outward derivative, so a wall that exchanges heat is -h*(u - u0)."
            require_everywhere(domain, evaluate(formula, points) >= 0, points, message, remedy)
        if domain.region and not data.periodic_axes:
            held = [sample_boundary(domain, face).points for face in data.boundary]
            for face, formula in transfer.items():
                points = sample_boundary(domain, face).points
                held.append(points[evaluate(formula, points) > 0])
            for point in find_other_components(domain, np.vstack([interior[:0], *held]))[:1]:
                raise UserError(
                    f"problem.region: its part near {domain.coordinates.describe_point(point)} is "
                    "separate and has no boundary value, so there may be no single solution. Give "
                    "that part a value, or solve it on its own."
                )
        if data.boundary or data.integrate_flux(transfer):
            return
        load = evaluate(data.source, interior).mean()
        load += data.integrate_flux(data.get_flux(data.scaling.level))
        if data.p == 2 and -np.sign(load) not in data.obstacles:
            raise UserError(
                "no face has a value, and the net load presses on no obstacle, so there "
                "is no single solution. Give one face a value in problem.boundary."
            )
