"""From a multirun's overrides to requests. Each configuration is composed once for all seeds."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from hydra._internal.core_plugins.basic_launcher import BasicLauncher
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import open_dict

lazy from kanlab.config.compose import resolve_config
lazy from kanlab.errors import UserError
lazy from kanlab.sweep import driver
lazy from kanlab.sweep.command import build_resume_command
lazy from kanlab.sweep.plan import MAX_RUNS, Request


def _count_runs(overrides: list[Override]) -> int:
    """Counting stops past MAX_RUNS for each key. The last override of a key replaces the others."""
    final_overrides = {override.get_key_element(): override for override in overrides}
    return math.prod(
        sum(1 for _ in islice(override.sweep_iterator(), MAX_RUNS + 1))
        for override in final_overrides.values()
        if override.is_discrete_sweep()
    )


def _expand_experiments(sweeper: BasicSweeper, arguments: list[str]) -> list[list[Override]]:
    """The overrides of each requested experiment: its own sweep, then the command line's."""
    assert sweeper.config is not None and sweeper.hydra_context
    loader = sweeper.hydra_context.config_loader
    parse_overrides = OverridesParser.create(loader).parse_overrides
    requested = parse_overrides(arguments)
    experiments = [override for override in requested if override.key_or_group == "experiment"]
    others = [override for override in requested if override.key_or_group != "experiment"]
    grids = []
    for selection in sweeper.split_arguments(experiments, None)[0]:
        parameters = sweeper.params
        if selection:
            parameters = loader.load_sweep_config(sweeper.config, selection).hydra.sweeper.params
        inherited = [f"{key}={value}" for key, value in (parameters or {}).items()]
        grids.append(parse_overrides(inherited + selection) + others)
    return grids


def _create_requests(sweeper: BasicSweeper, overrides: list[Override]) -> Iterator[Request]:
    assert sweeper.config is not None and sweeper.hydra_context
    requested = [override for override in overrides if override.key_or_group == "seed"]
    others = [override for override in overrides if override.key_or_group != "seed"]
    seeds = None
    if requested:
        last = requested[-1]
        seeds = list(last.sweep_iterator()) if last.is_sweep_override() else [last.value()]
    for arguments in sweeper.split_arguments(others, None)[0]:
        composed = sweeper.hydra_context.config_loader.load_sweep_config(
            sweeper.config, list(arguments)
        )
        plain, follows_seed = None, re.search(r"\$\{[^}]*seed", str(composed))
        for seed in seeds or [composed.seed]:
            if plain is None or follows_seed:
                with open_dict(composed):
                    composed.seed = seed
                plain = resolve_config(composed, composed.hydra.runtime)
            yield Request(plain | {"seed": seed} if seeds else plain, arguments)


def run_sweep(sweeper: BasicSweeper, arguments: list[str]) -> None:
    assert sweeper.config is not None and sweeper.launcher is not None
    grids = _expand_experiments(sweeper, arguments)
    if sum(map(_count_runs, grids)) > MAX_RUNS:
        raise UserError(f"{' '.join(arguments)}: over {MAX_RUNS:,} runs. Split the sweep.")
    requests = [request for grid in grids for request in _create_requests(sweeper, grid)]
    directory = Path(sweeper.config.hydra.sweep.dir).absolute()
    launcher = None if isinstance(sweeper.launcher, BasicLauncher) else sweeper.launcher
    driver.execute_sweep(
        requests, directory, build_resume_command(directory, "hydra.sweep.dir"), launcher
    )
