"""The stored solution of a discovery problem: the known rates, and a network or a formula."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
lazy from scipy.integrate import solve_ivp
lazy from scipy.interpolate import PPoly

from kanlab.core.archive import ArchiveReader, ArchiveWriter, Record
from kanlab.core.method import register_seed_buffer
from kanlab.core.predictor import Predictor
from kanlab.errors import UserError
from kanlab.expressions.graph import Expr, compile_program
from kanlab.geometry.domain import Domain
from kanlab.network import Network
from kanlab.numerics.jet import Jet, evaluate_formulas
from kanlab.ode.inputs import Interpolation, interpolate_inputs
from kanlab.ode.system import System, add_learned_terms
lazy from kanlab.ode.rollout import Rollout


class KnownDynamics(NamedTuple):
    """What a simulation needs besides the learned terms."""

    rates: Sequence[Expr]
    """With numbers in place of the unknowns."""
    learn: Sequence[int]
    interpolations: Sequence[Interpolation]

    def to_record(self, archive: ArchiveWriter) -> Record:
        rates = archive.add_formulas(self.rates)
        return {"rates": rates, "learn": self.learn, "interpolations": self.interpolations}

    @classmethod
    def from_record(cls, record: Record, archive: ArchiveReader) -> Self:
        interpolations = list(map(Interpolation, record["interpolations"]))
        return cls(archive.get_formulas(record["rates"]), record["learn"], interpolations)


def create_domain(system: System) -> Domain:
    """A learned term is defined for all values of the states and inputs."""
    coordinates = system.coordinates.select(range(len(system.variables)))
    return Domain(coordinates, ((-np.inf, np.inf),) * len(coordinates))


class DynamicsPredictor(Predictor):
    """Maps the states, then the inputs, to the learned terms [seeds, n, len(learn)]."""

    scale: Tensor
    """The variables' typical variation, [seeds, 1, variables]."""

    def __init__(self, domain: Domain, known: KnownDynamics, seed_count: int = 1) -> None:
        super().__init__(domain)
        self.known = known
        register_seed_buffer(self, "scale", np.ones((1, len(domain))), seed_count)

    def integrate(self, initial_state: np.ndarray, inputs: PPoly) -> np.ndarray:
        """The states at the breakpoints of `inputs`. After a blow-up they are NaN."""
        raise NotImplementedError

    def _check_inputs(self, inputs: np.ndarray | None, time_count: int) -> np.ndarray:
        names = self.domain.names[len(self.known.rates) :]
        if not names and inputs is not None and inputs.size:
            raise UserError("inputs: this problem has no inputs.")
        if not names:
            return np.empty((time_count, 0))
        if inputs is not None and inputs.ndim == 1 and len(names) == 1:
            inputs = inputs[:, None]
        if (
            inputs is None
            or inputs.shape != (time_count, len(names))
            or not np.isfinite(inputs).all()
        ):
            raise UserError(
                f"inputs: give finite values of {', '.join(names)} at each time, with the shape "
                f"[{time_count}, {len(names)}]."
            )
        return inputs

    def simulate_trajectory(
        self, initial_state: np.ndarray, times: np.ndarray, inputs: np.ndarray | None
    ) -> np.ndarray:
        names = self.domain.names[: len(self.known.rates)]
        if initial_state.shape != (len(names),) or not np.isfinite(initial_state).all():
            raise UserError(
                f"initial_state={initial_state}: give a number for each of {', '.join(names)}."
            )
        is_valid = times.ndim == 1 and len(times) and np.isfinite(times).all()
        if not (is_valid and (np.diff(times) > 0).all()):
            raise UserError("times: give a list of increasing numbers.")
        inputs = self._check_inputs(inputs, len(times))
        if len(times) == 1:
            return initial_state[None].copy()
        functions = interpolate_inputs(times, inputs, self.known.interpolations)
        return self.integrate(initial_state, functions)


class FormulaPredictor(DynamicsPredictor):
    identifier = "formula"

    def __init__(
        self, domain: Domain, known: KnownDynamics, terms: Sequence[Expr], scales: Sequence[float]
    ) -> None:
        super().__init__(domain, known)
        self.terms = terms
        self.scale[0, 0, : len(scales)] = self.scale.new_tensor(scales)

    def forward(self, points: Tensor) -> Tensor:
        if not self.terms:
            return points[..., :0]
        return evaluate_formulas(self.terms, self.domain.names, points)

    def integrate(self, initial_state: np.ndarray, inputs: PPoly) -> np.ndarray:
        rates = add_learned_terms(self.known.rates, self.known.learn, self.terms)
        scales = self.scale[0, 0, : len(rates)].numpy()
        return Rollout(rates, (*self.domain.names, "t")).run(initial_state, inputs, scales)

    def to_record(self, archive: ArchiveWriter) -> Record:
        record = {"known": self.known.to_record(archive), "terms": archive.add_formulas(self.terms)}
        return record | {"scale": self.scale[0, 0].tolist()}

    @classmethod
    def from_record(cls, domain: Domain, record: Record, archive: ArchiveReader) -> Self:
        known = KnownDynamics.from_record(record["known"], archive)
        return cls(domain, known, archive.get_formulas(record["terms"]), record["scale"])


class NetworkPredictor(DynamicsPredictor):
    """term = gain * network((variables - centre) / scale)"""

    identifier = "dynamics"
    centre: Tensor
    gain: Tensor
    """[seeds, 1, len(learn)]"""

    def __init__(
        self, domain: Domain, known: KnownDynamics, network: Network, seed_count: int = 1
    ) -> None:
        super().__init__(domain, known, seed_count)
        self.network = network
        register_seed_buffer(self, "centre", np.zeros((1, len(domain))), seed_count)
        register_seed_buffer(self, "gain", np.ones((1, len(known.learn))), seed_count)

    def scale_points(self, points: Tensor) -> Jet:
        return Jet.constant((points - self.centre) / self.scale)

    def fit_scaling(self, points: Tensor) -> None:
        """Map the range of `points` [seeds, n, variables] to the network's [-1, 1]."""
        low, high = points.aminmax(dim=1, keepdim=True)
        self.centre.copy_((low + high) / 2)
        self.scale.copy_(torch.where(high > low, (high - low) / 2, 1))

    def forward(self, points: Tensor) -> Tensor:
        return self.gain * self.network(self.scale_points(points)).value

    def compute_rates(self, points: np.ndarray) -> np.ndarray:
        """The first seed's complete rates [n, states], at points [n, variables + 1] with t last."""
        rates = compile_program(tuple(self.known.rates), (*self.domain.names, "t"))(points)
        rates[:, list(self.known.learn)] += self(self.scale.new_tensor(points[None, :, :-1]))[
            0
        ].numpy()
        return np.asarray(rates)

    def integrate(self, initial_state: np.ndarray, inputs: PPoly) -> np.ndarray:
        times, scales = inputs.x, self.scale[0, 0, : len(initial_state)].numpy()

        def compute_rates(t: float, state: np.ndarray) -> np.ndarray:
            return self.compute_rates(np.hstack([state, inputs(t), t])[None])[0]

        tolerance = max(1e-6 if inputs.c.size else 1e-9, 100 * np.finfo(scales.dtype).eps)
        options = {"t_eval": times, "rtol": tolerance, "atol": tolerance * scales}
        options["max_step"] = np.diff(times).max() if inputs.c.size else np.inf
        with np.errstate(all="ignore"):
            method = "RK45" if inputs.c.size else "DOP853"
            run = solve_ivp(compute_rates, times[[0, -1]], initial_state, method, **options)
        trajectory = np.full((len(times), len(initial_state)), np.nan)
        trajectory[: len(run.t)] = np.transpose(run.y).reshape(-1, len(initial_state))
        return trajectory

    def _get_scaling_buffers(self) -> dict[str, Tensor]:
        return {"centre": self.centre, "scale": self.scale, "gain": self.gain}

    def to_record(self, archive: ArchiveWriter) -> Record:
        return {
            "known": self.known.to_record(archive),
            "network": archive.add_network(self.network),
            **{key: values.tolist() for key, values in self._get_scaling_buffers().items()},
        }

    @classmethod
    def from_record(cls, domain: Domain, record: Record, archive: ArchiveReader) -> Self:
        known = KnownDynamics.from_record(record["known"], archive)
        predictor = cls(domain, known, archive.get_network(record["network"]))
        for key, buffer in predictor._get_scaling_buffers().items():
            buffer.copy_(buffer.new_tensor(record[key]))
        return predictor
