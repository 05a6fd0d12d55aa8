"""Solving a problem from Python."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path

from kanlab.config.compose import ProblemSource, compose_config
from kanlab.config.schema import Config
from kanlab.errors import UserError
lazy from kanlab.core.solution import Solution
lazy from kanlab.factory import ComponentFactory
lazy from kanlab.loading.solutions import open_new_solution
lazy from kanlab.sweep.driver import run_quietly
lazy from kanlab.training.module import ProblemModule


def _compose_single_run(problem: ProblemSource, overrides: Sequence[str]) -> Config:
    config = compose_config(problem, overrides)
    if isinstance(config["seed"], list):
        raise UserError(f"seed={config['seed']}: give one seed, and call once for each.")
    # Without the command's OMP_WAIT_POLICY, torch's and NumPy's threads slow each other down.
    return config | {"threads": 1} if config["threads"] is None else config


def solve_problem(
    problem: ProblemSource,
    overrides: Sequence[str] | None = None,
    output_directory: str | PathLike[str] | None = None,
) -> Solution:
    """Train one seed and check it, as the command does.

    Args:
        problem: A built-in problem's name, a YAML file's path, or a dict with that file's content.
        overrides: The command line's arguments, such as `["model.grid=8"]`.
        output_directory: Where to write the result, its figures and its W&B run. A finished result
            there is reused. With None, nothing is kept or logged.

    Returns:
        The solution. Its `result` is the content of result.json. If its status is `unconverged`,
        a `RuntimeWarning` gives the reason.

    Raises:
        UserError: For bad input, with the command line's message.
        RuntimeError: If training diverged or crashed, so that there is no solution.
    """
    config = _compose_single_run(problem, overrides or ())
    with ExitStack() as stack:
        if output_directory is None:
            output_directory = stack.enter_context(tempfile.TemporaryDirectory())
            config |= {"figures": "none", "logger": {"enabled": False}}
        return open_new_solution(run_quietly(config, Path(output_directory).absolute()))


def create_module(problem: ProblemSource, overrides: Sequence[str] | None = None) -> ProblemModule:
    """A LightningModule that trains one seed under your own `Trainer`.

    The arguments are those of `solve_problem`. After `fit`, call the module's `get_solution`.
    """
    config = _compose_single_run(problem, overrides or ())
    if config["callbacks"] or config["trainer"]["max_time"] is not None:
        raise UserError("callbacks, trainer.max_time: give these to your own Trainer instead.")
    factory = ComponentFactory(config)
    factory.problem.validate()
    factory.estimate_step_cost()
    return ProblemModule(config)
