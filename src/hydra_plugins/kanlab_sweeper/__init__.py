"""Hydra's multirun, handed to kanlab's driver.

Hydra inspects every name here on every start, which would resolve a lazy import. So those are in
`kanlab.sweep.grids`.
"""

from hydra._internal.core_plugins import basic_sweeper

from kanlab.sweep.grids import run_sweep


class StackSweeper(basic_sweeper.BasicSweeper):
    def sweep(self, arguments: list[str]) -> None:
        run_sweep(self, arguments)
