"""The points at which a piece of a phase appears or vanishes, in an enthalpy solution."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from kanlab.pde.phase_change.enthalpy import EnthalpySolver, PhaseSnapshot
from kanlab.pde.singular_points import SingularPoint

_MIN_SHARE = 1e-3
_MAX_THICKNESS = 0.07  # A piece with a larger standard deviation along an axis extends along it.
_MAX_REMAINING_TIME = 0.3  # A piece that would vanish so soon after the end is thin enough.
_SIZE = 2e-3


class _Piece(NamedTuple):
    """A connected part of a phase at one time."""

    time: float
    points: np.ndarray
    volumes: np.ndarray
    """Of the phase, at every node."""

    @property
    def centre(self) -> np.ndarray:
        return np.asarray(np.average(self.points, 0, self.volumes))

    @property
    def covariance(self) -> np.ndarray:
        return np.atleast_2d(np.cov(self.points.T, aweights=self.volumes, bias=True))

    def overlaps(self, solver: EnthalpySolver, volumes: np.ndarray) -> bool:
        return bool((solver.neighbours @ volumes) @ self.volumes > 0)


def _list_pieces(snapshot: PhaseSnapshot, phase: int) -> list[_Piece]:
    solver, shares = snapshot.solver, abs(snapshot.fractions - (1 - phase))
    nodes, labels = np.flatnonzero(shares > _MIN_SHARE), np.full(len(shares), -1)
    count, labels[nodes] = connected_components(solver.neighbours[nodes][:, nodes])
    volumes = solver.masses * shares
    return [_Piece(snapshot.time, solver.points, volumes * (labels == k)) for k in range(count)]


def _find_last_pieces(
    solver: EnthalpySolver, history: Sequence[list[_Piece]]
) -> Iterator[list[_Piece]]:
    """Each piece without a successor, followed by its predecessors."""
    for index, pieces in enumerate(history):
        successors = [piece for part in history[index + 1 : index + 2] for piece in part]
        for piece in pieces:
            if not any(piece.overlaps(solver, other.volumes) for other in successors):
                chain = [piece]
                for earlier in history[:index][::-1][: len(history) // 16]:
                    chain += [p for p in earlier if p.overlaps(solver, chain[-1].volumes)][:1]
                yield chain


def _create_event(
    chain: Sequence[_Piece], diffusivity: float, is_vanishing: bool
) -> SingularPoint | None:
    """The piece's volume is taken to be linear in time."""
    last, previous, first = chain[0], chain[1], chain[-1]
    loss = (previous.volumes - last.volumes).sum()
    step_count = last.volumes.sum() / max(loss, 1e-300)
    is_final = is_vanishing and last.time == 1
    time = last.time + (step_count if is_final else min(1, step_count)) * (
        last.time - previous.time
    )
    variances, axes = np.linalg.eigh(last.covariance)
    directions = axes.T[variances < _MAX_THICKNESS**2]
    if not (len(directions) and 0 < time < 1 + _MAX_REMAINING_TIME):
        return None
    approach = 2 * diffusivity, 1.0
    if is_vanishing:
        variance = np.trace(directions @ first.covariance @ directions.T) / len(directions)
        approach = variance / 2 / (time - first.time) ** (power := 2 / len(directions)), power
    return SingularPoint(last.centre, directions, _SIZE, time, diffusivity, approach)


def find_events(snapshots: Sequence[PhaseSnapshot]) -> list[SingularPoint]:
    solver, events = snapshots[0].solver, []
    for phase in (0, 1):
        history = [_list_pieces(snapshot, phase) for snapshot in snapshots]
        diffusivity = 1 / solver.slopes[1 - phase if solver.is_present[1 - phase] else phase]
        for is_vanishing in (True, False):  # In reverse, a piece that appears vanishes.
            for chain in _find_last_pieces(solver, history if is_vanishing else history[::-1]):
                if len(chain) > 1 and chain[0].time > snapshots[0].time:
                    events.append(_create_event(chain, diffusivity, is_vanishing))
    return [event for event in events if event is not None]
