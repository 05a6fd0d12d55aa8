"""The liquid's volume over time, and the balance of energy, of a solution without parameters."""

from typing import NamedTuple

import numpy as np

from kanlab.geometry.coordinates import Function
from kanlab.mesh.boundary import sample_boundary
from kanlab.pde.phase_change.equations import PHASES, PhaseEquations
from kanlab.pde.slices import append_coordinates

_SAMPLE_COUNT = 2**14
_TIME_COUNT = 32
_STEP = 1e-6  # Of the domain's longest side, for a derivative along the normal.


class Balance(NamedTuple):
    """At increasing times, from the first."""

    times: np.ndarray
    liquid_volumes: np.ndarray
    stored_energies: np.ndarray
    """The increase of the enthalpy since the first time."""
    supplied_energies: np.ndarray
    """Through the faces and by the source."""

    def compute_imbalance(self, latent_heat: float) -> float:
        """Relative to the largest energy that was stored, supplied or turned into latent heat."""
        latent_energies = latent_heat * (self.liquid_volumes - self.liquid_volumes[0])
        size = np.abs([self.stored_energies, self.supplied_energies, latent_energies]).max()
        return float(abs(self.stored_energies - self.supplied_energies).max() / (size or 1))


def compute_balance(data: PhaseEquations, evaluate: Function, is_liquid: Function) -> Balance:
    """The two functions take points [n, d] of space and time."""
    domain, space, melting_point = data.domain, data.domain.space, data.melting_point.value
    volume, interior = (
        space.size.prod() * space.volume_fraction,
        space.sample_fixed_points(_SAMPLE_COUNT),
    )

    def get_property(points: np.ndarray, index: int) -> np.ndarray:
        liquid, solid = (
            data.materials[p][index].value if p in data.materials else 0 for p in PHASES
        )
        return np.where(is_liquid(points), liquid, solid)

    def measure_state(time: float) -> tuple[float, float]:
        points = append_coordinates(interior, [time])
        fraction, heat = (
            is_liquid(points).mean(),
            get_property(points, 1) * (evaluate(points) - melting_point),
        )
        return volume * fraction, volume * (data.latent_heat.value * fraction + heat.mean())

    def measure_power(time: float) -> float:
        points = append_coordinates(interior, [time])
        power = volume * np.mean(
            domain.coordinates.evaluate(data.source, points) * (get_property(points, 0) > 0)
        )
        for face in [*data.mean.boundary, *data.mean.flux]:
            positions, normals, areas = sample_boundary(space, face)
            stride = max(1, len(areas) // 256) if not space.region else 1
            step = _STEP * space.size.max()
            outer, inner = (
                append_coordinates((positions - k * step * normals)[::stride], [time])
                for k in (0, 1)
            )
            slopes = (evaluate(outer) - evaluate(inner)) / step
            power += (
                np.average(get_property(inner, 0) * slopes, weights=areas[::stride]) * areas.sum()
            )
        return float(power)

    # Gauss points in sqrt(t), since a sudden start gives a power of 1 / sqrt(t).
    roots = np.linspace(0, 1, _TIME_COUNT + 1)
    nodes = (roots[:-1, None] + roots[1] * (0.5 + np.array([-1, 1]) / 12**0.5)).ravel()
    start, duration = domain.low[-1], domain.size[-1]
    powers = np.array([measure_power(start + duration * node**2) for node in nodes])
    supplied = (powers * duration * nodes * roots[1]).cumsum()[1::2]
    times = start + duration * roots**2
    volumes, energies = np.transpose(list(map(measure_state, times)))
    return Balance(times, volumes, energies - energies[0], np.append(0, supplied))
