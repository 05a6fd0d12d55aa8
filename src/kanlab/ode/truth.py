"""The true terms. Only the simulated data and the metrics depend on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from kanlab.config.validation import Positive
from kanlab.errors import UserError
from kanlab.expressions.graph import Expr, compile_program
from kanlab.geometry.coordinates import Function
from kanlab.numerics.random import create_generator
from kanlab.ode.method import create_scoring_points
from kanlab.ode.rollout import Rollout
from kanlab.ode.runs import Run
from kanlab.ode.system import System, add_learned_terms

MAX_SAMPLES = 10**7
_SUBSTEPS = 16


@dataclass(frozen=True, kw_only=True)
class Simulation:
    runs: Annotated[int, Field(ge=1)]
    duration: Positive
    step: Positive
    start: tuple[float, float] | dict[str, tuple[float, float]] | None
    """The range of the initial states: one for all, or one for each."""


def compute_r2(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For [..., points, terms], the mean over the terms."""
    spread = np.where(
        np.ptp(truth, axis=0) > 0, truth.var(0), np.square(truth).mean(0) + (truth == 0).all(0)
    )
    return (1 - np.square(values - truth).mean(-2) / spread).mean(-1)


class GroundTruth:
    def __init__(
        self,
        system: System,
        terms: tuple[Expr, ...],
        simulation: Simulation,
        noise: float,
        forcing: float,
    ) -> None:
        self.system, self.terms, self.simulation = system, terms, simulation
        self.noise, self.forcing = noise, forcing
        ranges = (
            simulation.start
            if isinstance(simulation.start, dict)
            else dict.fromkeys(system.states, simulation.start or (-2.0, 2.0))
        )
        if set(ranges) != set(system.states) or any(
            not low < high for low, high in ranges.values()
        ):
            raise UserError(
                f"problem.simulation.start={simulation.start}: give [lower, upper] with "
                f"lower < upper, once or for each of {', '.join(system.states)}."
            )
        step_count = simulation.duration / simulation.step
        if not (step_count >= 30 and simulation.runs * step_count <= MAX_SAMPLES):
            raise UserError(
                f"problem.simulation: {simulation.runs} runs of {step_count:.3g} steps. "
                f"Give at least 30 steps a run, and at most {MAX_SAMPLES:,} in all."
            )
        self.low, self.high = np.array([ranges[name] for name in system.states]).T
        self._measured: dict[int, list[Run]] = {}

    @cached_property
    def rollout(self) -> Rollout:
        return Rollout(
            add_learned_terms(self.system.known, self.system.learn, self.terms), self.system.names
        )

    def get_measurements(self, seed: int) -> list[Run]:
        if seed not in self._measured:
            self._measured[seed] = self._simulate(seed)
        return self._measured[seed]

    def _simulate(self, seed: int) -> list[Run]:
        simulation, rng, size = self.simulation, create_generator(seed, "simulation"), len(self.low)
        times = simulation.step * np.arange(round(simulation.duration / simulation.step) + 1)
        starts = rng.uniform(self.low, self.high, (simulation.runs, size))
        forces = (
            rng.standard_normal((simulation.runs, len(times), size))
            * self.forcing
            / simulation.step**0.5
        )
        forces *= np.isin(range(size), self.system.learn)
        states = np.array(
            [
                self.rollout.run_fixed_steps(x, times, _SUBSTEPS, f)
                for x, f in zip(starts, forces, strict=True)
            ]
        )
        if not (np.abs(states) < 1e100).all():
            raise UserError(
                "problem.truth: the simulated runs are not finite. Check known and truth, or make "
                "problem.simulation's start, duration or step smaller."
            )
        states += self.noise * states.std((0, 1)) * rng.standard_normal(states.shape)
        lines = np.arange(states[..., 0].size).reshape(len(states), -1)
        return [Run(times, *parts) for parts in zip(states, states[..., :0], lines, strict=True)]

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return compile_program(self.terms, self.system.states)(points)

    def create_points(self, side: int, factor: float = 1) -> np.ndarray:
        """Points over the range of the initial states, enlarged by `factor`."""
        unit = factor * create_scoring_points(len(self.low), side)
        return (self.low + self.high) / 2 + (self.high - self.low) / 2 * unit

    def compute_r2(self, predict: Function, side: int, factor: float = 1) -> np.ndarray:
        points = self.create_points(side, factor)
        points = points[np.isfinite(self.evaluate(points)).all(1)]
        return compute_r2(predict(points), self.evaluate(points))

    def project_onto_library(self) -> np.ndarray | None:
        """The terms in the library's candidates, [library, learn], if they are among them."""
        if self.system.unknowns:
            return None
        points = self.create_points(50)
        values = compile_program(tuple(self.system.library.values()), self.system.states)(points)
        values = np.nan_to_num(values, posinf=0, neginf=0)
        truth = np.nan_to_num(self.evaluate(points), posinf=0, neginf=0)
        sizes, scale = np.linalg.norm(values, axis=0) + 1e-300, np.linalg.norm(truth, axis=0)
        scaled = np.linalg.lstsq(values / sizes, truth)[0]
        scaled[np.abs(scaled) <= 1e-7 * scale] = 0
        fits = np.linalg.norm(values / sizes @ scaled - truth) <= 1e-7 * np.linalg.norm(truth)
        return scaled / sizes[:, None] if fits else None
