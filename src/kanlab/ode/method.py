"""The base class of discovery methods, and what they report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kanlab.core.method import Method, MethodSetup, register_seed_buffer
from kanlab.ode.formula import Formula, Key
from kanlab.ode.predictor import KnownDynamics, NetworkPredictor, create_domain
from kanlab.ode.runs import Run
from kanlab.ode.system import System


def create_scoring_points(dimension: int, side: int) -> np.ndarray:
    """side^2 points of [-1, 1]^dimension: a grid in 2-D, and otherwise a fixed random sample."""
    if dimension != 2:
        return np.random.default_rng(0).uniform(-1, 1, (side**2, dimension))
    return np.indices((side, side)).reshape(2, -1).T * 2 / (side - 1) - 1


class EstimatedFormula(NamedTuple):
    formula: Formula
    standard_errors: Mapping[Key, float]
    resolutions: Mapping[Key, float]
    """The standard error of each parameter with all others fixed, which sets its digits."""


@dataclass
class Discovery:
    """One seed's findings. Nothing in it depends on a true term."""

    points: np.ndarray
    """The states and inputs that the data cover, [n, variables]."""
    validation_runs: Sequence[Run]
    paths: dict[str, list[np.ndarray]]
    """For `network` and `formula`, the free run on each validation run."""
    metrics: dict[str, float]
    model: str = "network"
    """The solution: `network` or `formula`."""
    candidates: list[EstimatedFormula] = field(default_factory=list)
    """The best formula first."""
    ambiguity: str | None = None
    """Why the data do not identify the best formula. None if they do."""
    unknowns: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The solution's value and standard error of each. NaN if it does not contain that unknown."""
    noise: dict[str, float] = field(default_factory=dict)
    failure_reason: str | None = None
    notes: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)


class DiscoveryMethod(Method):
    discovery: Discovery
    """`postprocess` sets it."""

    def __init__(self, problem_data: System, setup: MethodSetup) -> None:
        super().__init__(setup)
        self.system = problem_data

    def create_network_predictor(self) -> NetworkPredictor:
        system = self.system
        network = self.create_network("term", len(system.variables), len(system.learn))
        known = KnownDynamics(system.known, system.learn, ())
        return NetworkPredictor(create_domain(system), known, network, len(self.seeds))

    def get_network_predictor(self) -> NetworkPredictor | None:
        """None if no term is learned."""
        raise NotImplementedError

    def register_seed_buffer(self, name: str, values: Any) -> None:
        register_seed_buffer(self, name, values, len(self.seeds))
