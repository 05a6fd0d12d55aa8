"""The nonlinear system of one time step of the enthalpy method.

A node's liquid fraction is the share of its hat function that lies in the liquid. Its potential and
the slope on its side give its distance to the front, and so that share. Unlike a node that is held
at the melting point while the front passes, this is of second order.
"""

import math
from typing import Any

from kanlab.support.compiled import inline, kernel

MIN_WIDTH, NULL_SLOPE = 1e-40, 1e20
"""With these, a phase without a material stays at the melting point."""
_MAX_SWEEPS = 20_000


@inline
def _solve_node(load: float, stiffness: float, heat: float, width: float) -> tuple[float, float]:
    """The p >= 0 with stiffness p + heat share(p / width) = load, and that share.

    The share is 1/2 - (1 - z)^2 / 2 up to z = 1.
    """
    if load >= stiffness * width + heat / 2:
        return (load - heat / 2) / stiffness, 0.5
    slope = stiffness * width + heat
    z = 2 * load / (slope + math.sqrt(max(slope * slope - 2 * heat * load, 0.0)))
    return z * width, z - z * z / 2


@kernel
def relax(
    matrix: Any, nodes: Any, system: Any, constants: Any, potentials: Any, fractions: Any
) -> bool:
    """Nonlinear over-relaxation of masses * enthalpy + matrix * potential = loads.

    `matrix` has the CSR arrays of the off-diagonal part, and the diagonal. `widths` [nodes, 2] are
    the changes of the potential across a hat function in each phase. Locked fractions are constant.
    A node is stale, and visited again, if it or a neighbour has changed by more than the tolerance.
    """
    starts, columns, values, diagonal = matrix
    loads, masses, widths, is_locked, factors, is_stale = system
    latent_heat, slopes, tolerance = constants
    for _ in range(_MAX_SWEEPS):
        is_converged = True
        for node in nodes:
            if not is_stale[node]:
                continue
            load, heat, old = loads[node], masses[node] * latent_heat, potentials[node]
            for k in range(starts[node], starts[node + 1]):
                load -= values[k] * potentials[columns[k]]
            load -= heat * (fractions[node] if is_locked[node] else 0.5)
            side = int(fractions[node] > 0.5 if is_locked[node] else load > 0)
            stiffness, share = diagonal[node] + masses[node] * slopes[side], 0.5
            if is_locked[node]:
                new = load / stiffness
            else:
                new, share = _solve_node(abs(load), stiffness, heat, widths[node, side])
                new, fractions[node] = math.copysign(new, load), 0.5 + math.copysign(share, load)
            is_stale[node] = abs(new - old) > tolerance
            if is_stale[node]:
                is_converged = False
                for k in range(starts[node], starts[node + 1]):
                    is_stale[columns[k]] = True
            relaxed = old + factors[node, side] * (new - old)
            is_linear = share == 0.5 and relaxed * new > 0 and old * new > 0
            potentials[node] = relaxed if is_linear else new
        if is_converged:
            return True
    return False


@kernel
def measure_widths(graph: Any, potentials: Any, fractions: Any, drops: Any, widths: Any) -> None:
    """Fill `widths` at the nodes beside the front. `drops` [nodes] is working memory."""
    starts, columns = graph
    for node in range(len(drops)):
        sign, drops[node] = math.copysign(1, fractions[node] - 0.5), 0
        for k in range(starts[node], starts[node + 1]):
            drops[node] = max(drops[node], sign * (potentials[columns[k]] - potentials[node]))
    for node in range(len(drops)):
        side, opposite = int(fractions[node] >= 0.5), -1.0
        for k in range(starts[node], starts[node + 1]):
            if int(fractions[columns[k]] >= 0.5) != side:
                opposite = max(opposite, drops[columns[k]])
        widths[node, side] = max(drops[node] * (opposite >= 0), MIN_WIDTH)
        widths[node, 1 - side] = max(opposite, MIN_WIDTH)
