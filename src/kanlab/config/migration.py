"""Conversion of a stored config to the current keys and component identifiers."""

from collections.abc import Mapping
from typing import Any

_FORMAT_1_TARGETS = {
    "kanlab.pde.obstacle.problem.Obstacle": "obstacle",
    "kanlab.pde.stefan.problem.Stefan": "stefan",
    "kanlab.ode.problem.Dynamics": "dynamics",
    "kanlab.pde.obstacle.sharp.SharpFront": "obstacle",
    "kanlab.pde.obstacle.penalties.Penalties": "obstacle_paper",
    "kanlab.pde.stefan.moving_front.MovingFront": "stefan",
    "kanlab.ode.shooting.Shooting": "shooting",
    "kanlab.ode.cell.Cell": "cell",
    "kanlab.models.kan.KAN": "kan",
    "kanlab.models.mlp.MLP": "mlp",
    "kanlab.models.resnet.ResNet": "resnet",
    "kanlab.optim.levenberg_marquardt.LevenbergMarquardt": "lm",
    "kanlab.optim.adam.Adam": "adam",
}
# Keys that an earlier version lacks, with their defaults.
_ADDED_KEYS = {"front_tolerance": 5e-3, "reference_timeout": 120}
_INVERSE_KEYS: dict[str, Any] = {"unknowns": {}, "data": None, "noise": 0, "truth": {}}
_ADDED_BLOCK_KEYS: dict[tuple[str, str], dict[str, Any]] = {
    ("problem", "stefan"): _INVERSE_KEYS
    | {
        "melting_point": 0,
        "phase": None,
        "tables": {},
        "columns": None,
        "parameters": {},
    },
    ("problem", "dynamics"): {"columns": None, "inputs": [], "unknowns": {}},
    ("method", "shooting"): {"solution": "best"},
    ("problem", "obstacle"): _INVERSE_KEYS
    | {"periodic": [], "region": None, "tables": {}, "columns": None}
    | {"parameters": {}, "equation": None, "initial": None, "outflow": []},
}


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config that the same command composes today. A current config is returned unchanged."""
    is_fixed_size = str(config.get("choices", {}).get("variant")).startswith("size_")
    migrated: dict[str, Any] = _ADDED_KEYS | {"adapt": not is_fixed_size} | dict(config)
    for group in ("problem", "method", "model", "optimizer"):
        block = config.get(group)
        if not isinstance(block, dict):
            continue
        target = _FORMAT_1_TARGETS.get(str(block.get("_target_")), str(block.get("_target_")))
        if target not in _FORMAT_1_TARGETS.values():
            continue
        migrated[group] = block = block | {"_target_": target}
        block |= {
            k: v for k, v in _ADDED_BLOCK_KEYS.get((group, target), {}).items() if k not in block
        }
        if isinstance(block.get("library"), dict):
            block["library"] = {"propose": True} | block["library"]
        if block.pop("as_published", False):
            block["_target_"] = "stefan_paper"
            migrated["choices"] = config.get("choices", {}) | {"method": "stefan_paper"}
    return migrated
