"""Migration of format-1 weights, whose keys are attribute paths and which store no formulas.

Scales, lifts and network inputs are derived again from the stored config, by the current code. A
change to that derivation must first copy the old one here. tests/stored detects an omission.
"""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from kanlab.config.migration import migrate_config
from kanlab.config.registry import resolve_component
from kanlab.core.archive import load_by_position
from kanlab.core.method import Method
from kanlab.core.problem import Problem
from kanlab.core.solution import Solution
from kanlab.expressions.graph import Expr
from kanlab.factory import ComponentFactory
from kanlab.network import Network
from kanlab.ode.method import DiscoveryMethod
from kanlab.ode.predictor import NetworkPredictor
from kanlab.pde.complementarity import SIDES
from kanlab.pde.obstacle.assessment import connect_fronts
from kanlab.pde.obstacle.candidates import CandidateStatus, SharpCandidate
from kanlab.pde.obstacle.contact import trace_contact
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.method import ObstacleMethod
from kanlab.pde.obstacle.paper import PenaltyMethod
from kanlab.pde.obstacle.predictor import ObstaclePredictor
from kanlab.pde.obstacle.sharp import SharpFrontMethod
from kanlab.pde.stefan.method import StefanMethod
from kanlab.pde.stefan.moving_front import MovingFrontMethod
from kanlab.storage.results import Result

type Arrays = Mapping[str, np.ndarray]


class _MovingFrontMethod(MovingFrontMethod):
    """With the network inputs of format 1."""

    def extend_inputs(self, inputs: list[Expr], positions: np.ndarray) -> list[Expr]:
        return inputs


def _load_prefix(module: nn.Module, arrays: Arrays, prefix: str) -> None:
    load_by_position(module, [values for key, values in arrays.items() if key.startswith(prefix)])


def _load_candidates(method: SharpFrontMethod, arrays: Arrays) -> None:
    """Only the candidate with the lowest score is needed. `distances` belongs to that one."""
    index = int(arrays["scores"].argmin())
    candidate = method.candidates[index]
    _load_prefix(candidate.trial_solution, arrays, f"membranes.{index}.")
    candidate.set_status(CandidateStatus.SCORED, torch.tensor([True]))
    if isinstance(candidate, SharpCandidate):
        candidate.distances.copy_(torch.tensor(arrays["distances"]))


def _read_fronts(path: Path, data: ObstacleEquations, method: ObstacleMethod) -> list[np.ndarray]:
    """The points on each obstacle. If front.csv was deleted, they are traced again."""
    if not path.exists():
        contacts = [trace_contact(data, k, method, None) for k in range(len(data.obstacles))]
        return [contact.interface.sample_points() for contact in contacts]
    rows = list(csv.reader(path.read_text("utf-8").splitlines()[1:]))
    parts = [[row[:-1] for row in rows if row[-1] == SIDES[side]] for side in data.obstacles]
    return [np.array(part, float).reshape(-1, len(data.domain)) for part in parts]


def migrate_weights(result: Result, arrays: Arrays, directory: Path) -> dict[str, np.ndarray]:
    """The format-2 content of weights.npz. The stored files are not changed."""
    config = migrate_config(result.config) | {"logger": {"enabled": False}}
    for group, base in (("problem", Problem), ("method", Method), ("model", Network)):
        resolve_component(group, str(config[group]["_target_"]), base, allow_import=False)
    factory = ComponentFactory(config)
    method, data = factory.create_method([result.seed]), factory.problem.problem_data
    if isinstance(method, MovingFrontMethod):
        keys: dict[str, Any] = {
            key: value for key, value in config["method"].items() if key != "_target_"
        }
        method = _MovingFrontMethod(data, method.setup, **keys).to(factory.dtype)
    match method:
        case SharpFrontMethod():
            _load_candidates(method, arrays)
        case PenaltyMethod():
            _load_prefix(method.field, arrays, "field.")
        case StefanMethod():
            _load_prefix(method.temperature, arrays, "temperature.")
            _load_prefix(method.front, arrays, "front.")
        case DiscoveryMethod():
            network = cast(NetworkPredictor, method.get_network_predictor())
            _load_prefix(network.network, arrays, "term.")
            network.centre.copy_(torch.tensor(arrays["centre"]))
            network.scale.copy_(torch.tensor(arrays["scale"]))
            network.gain.copy_(torch.tensor(arrays["gain"]))
    predictor = method.get_predictor()
    if isinstance(method, ObstacleMethod) and isinstance(predictor, ObstaclePredictor):
        fronts = _read_fronts(directory / "front.csv", data, method)
        predictor.front_components = connect_fronts(data.domain, fronts)
    return Solution(predictor, factory.problem.columns, result.seed).to_arrays()
