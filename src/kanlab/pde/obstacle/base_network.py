"""The part of a trained network that a mesh's quadratic elements cannot represent."""

import numpy as np
import torch

from kanlab.mesh.mesh import Mesh
from kanlab.mesh.quadrature import Quadrature
from kanlab.numerics.jet import VALUE, Channels
from kanlab.pde.field import Field

_CHUNK_SIZE = 8192


@torch.no_grad()
def evaluate_network(field: Field, points: np.ndarray, channels: Channels = VALUE) -> np.ndarray:
    """At points [..., d], with the channels on the last axis."""
    flat = torch.tensor(points).to(next(field.parameters())).view(1, -1, points.shape[-1])
    jets = [field(field.compute_input_jet(part, channels)) for part in flat.split(_CHUNK_SIZE, 1)]
    return torch.cat([jet.data[0] for jet in jets]).double().numpy().reshape(*points.shape[:-1], -1)


class Remainder:
    """The network minus its quadratic interpolant, in the cells of `mask`, and zero elsewhere."""

    def __init__(self, mesh: Mesh, field: Field | None, mask: np.ndarray) -> None:
        self.field, self.mask = field, mask & (field is not None)
        self.interpolant = np.zeros(mesh.dofs.shape)
        """Its coefficients, [cells, nodes]."""
        if field and mask.any():
            values = evaluate_network(field, mesh.inner_nodes[mask])[..., 0]
            self.interpolant[mask] = values @ mesh.element.to_coefficients

    def evaluate(self, rule: Quadrature) -> tuple[np.ndarray | float, np.ndarray | float]:
        """Its values and gradients at the points of `rule`."""
        if not (self.field and (mask := self.mask[rule.cells]).any()):
            return 0, 0
        dimension, interpolant = rule.points.shape[-1], self.interpolant[rule.cells]
        jets = np.zeros((*rule.points.shape[:-1], 1 + dimension))
        jets[mask] = evaluate_network(self.field, rule.points[mask], Channels(dimension))
        return jets[..., 0] - rule.interpolate(interpolant), jets[
            ..., 1:
        ] - rule.interpolate_gradient(interpolant)
