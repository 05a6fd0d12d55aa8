"""Stable identifiers of the built-in components. Stored results contain these, not import paths."""

import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

from kanlab.config.validation import validate_arguments
from kanlab.errors import UserError, suggest_name

COMPONENTS = {
    "problem": {
        "phase_change": "kanlab.pde.phase_change.problem.PhaseChangeProblem",
        "obstacle": "kanlab.pde.obstacle.problem.ObstacleProblem",
        "stefan": "kanlab.pde.stefan.problem.StefanProblem",
        "dynamics": "kanlab.ode.problem.DynamicsProblem",
    },
    "method": {
        "phase_change": "kanlab.pde.phase_change.method.PhaseChangeMethod",
        "obstacle": "kanlab.pde.obstacle.sharp.SharpFrontMethod",
        "general_obstacle": "kanlab.pde.obstacle.general.method.LevelNetworkMethod",
        "obstacle_paper": "kanlab.pde.obstacle.paper.PenaltyMethod",
        "finite_element": "kanlab.pde.obstacle.finite_element_method.FiniteElementMethod",
        "stefan": "kanlab.pde.stefan.moving_front.MovingFrontMethod",
        "stefan_paper": "kanlab.pde.stefan.paper.PaperStefanMethod",
        "shooting": "kanlab.ode.shooting.ShootingMethod",
        "cell": "kanlab.ode.cell.CellMethod",
    },
    "model": {
        "kan": "kanlab.models.kan.KAN",
        "mlp": "kanlab.models.mlp.MLP",
        "resnet": "kanlab.models.resnet.ResNet",
    },
    "optimizer": {
        "lm": "kanlab.optim.levenberg_marquardt.LevenbergMarquardt",
        "adam": "kanlab.optim.adam.Adam",
        "lbfgs": "kanlab.optim.lbfgs.LBFGS",
    },
    "predictor": {
        "phase_change": "kanlab.pde.phase_change.predictor.PhasePredictor",
        "obstacle": "kanlab.pde.obstacle.predictor.ObstaclePredictor",
        "general_obstacle": "kanlab.pde.obstacle.general.predictor.GeneralPredictor",
        "stefan": "kanlab.pde.stefan.predictor.StefanPredictor",
        "dynamics": "kanlab.ode.predictor.NetworkPredictor",
        "formula": "kanlab.ode.predictor.FormulaPredictor",
    },
}
"""By config group, the import path of each identifier. A path may change; an identifier may not."""


def resolve_component[T](
    group: str, target: str, base: type[T], allow_import: bool = True
) -> type[T]:
    """Find the subclass of `base` that a `_target_` names.

    Args:
        group: The config key of the block, such as `model`.
        target: An identifier in `COMPONENTS`, or the import path of a user's class.
        base: The required base class.
        allow_import: If False, search only kanlab's modules and those already imported.
    """
    identifiers = COMPONENTS.get(group, {})
    module, _, name = identifiers.get(target, target).rpartition(".")
    subject = f"{group}._target_={target}"
    if not module:
        raise UserError(f"{subject}: unknown component. {suggest_name(target, identifiers)}")
    if not (allow_import or module in sys.modules or module.startswith("kanlab.")):
        raise UserError(f"{subject}: loading runs no code. Import {module} first.")
    try:
        component = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{subject}: {error}. Name a class that Python can import.") from None
    if not (isinstance(component, type) and issubclass(component, base)):
        raise UserError(f"{subject}: name a subclass of {base.__module__}.{base.__name__}.")
    return component


def bind_component(
    group: str, block: Mapping[str, Any], base: type, allow_import: bool = True
) -> partial[Any]:
    """The class that `block._target_` names, with the block's other keys validated and bound."""
    component: Any = resolve_component(group, str(block.get("_target_", "")), base, allow_import)
    values = {name: value for name, value in block.items() if name != "_target_"}
    return partial(component, **validate_arguments(group, component, values))
