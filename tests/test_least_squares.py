"""The damped linear system, and the corrected step, against dense algebra and closed forms."""

import pytest
import torch

from kanlab.core.collocation import ResidualTerm, Sample, limit_outliers
from kanlab.core.damped_system import create_damped_system
from kanlab.core.jacobian import Block, Jacobian
from kanlab.core.least_squares import take_damped_step
from kanlab.core.parameters import Constants, ParameterSet
from kanlab.core.stage import Stage


@pytest.mark.parametrize("size", [9, 40])
def test_a_system_of_blocks_solves_and_predicts_as_its_dense_matrix_does(size):
    torch.manual_seed(0)
    upper, lower = torch.randn(2, 10, 5).double(), torch.randn(2, 10, size - 3).double()
    blocks = [
        Block(slice(0, 10), [slice(0, 2), slice(4, 7)], lambda: upper),
        Block(slice(10, 20), [slice(3, size)], lambda: lower),
    ]
    matrix, residual = torch.zeros(2, 20, size).double(), torch.randn(2, 20).double()
    matrix[:, :10, [0, 1, 4, 5, 6]], matrix[:, 10:, 3:] = upper, lower
    system, damping = create_damped_system(Jacobian(blocks, 20, size)), torch.tensor([0.1, 2])
    assert system.factorize(damping).all()
    shifts = (damping * matrix.square().sum((1, 2)) / size)[:, None, None] * torch.eye(size)
    step = -torch.linalg.solve(matrix.mT @ matrix + shifts, matrix.mT @ residual.unsqueeze(2))
    remainder, solution = residual + (matrix @ step)[..., 0], system.compute_correction(residual)
    torch.testing.assert_close(system.to_step(solution), step[..., 0])
    decrease = (residual.square() - remainder.square()).sum(1)
    torch.testing.assert_close(system.predict_decrease(residual, solution), decrease)
    assert system.compute_correction(remainder, solution).abs().max() < 1e-12


class Valley(Stage):
    """Rosenbrock's function, whose minimum is at (1, 1)."""

    def compute_residuals(self, batch):
        x, y = self.parameters.layers[0].broadcast(torch.zeros(1, 1, 1)).unbind(2)
        return {"across": 1000 * (y - x * x), "along": 1 - x}


@pytest.mark.parametrize("geodesic", [True, False])
def test_only_corrected_steps_follow_a_narrow_valley_quickly(geodesic):
    stage, damping = Valley(ParameterSet(Constants([-1.2, 1], 1))), torch.tensor([1e-2]).double()
    with torch.no_grad():
        for _ in range(25):
            damping = take_damped_step(stage, None, damping, geodesic).damping
    assert ((stage.read() - 1).abs().max() < 1e-6) == geodesic


def test_an_outlier_is_limited_and_a_large_term_is_not():
    def create_term(name):
        return ResidualTerm(lambda _: None, lambda values: {name: values}, {name: 400})

    spiked, large = torch.ones(1, 400), torch.full((1, 1), 25.0)
    spiked[0, 7] = 1e6
    batch = {create_term(k): Sample(v, (v,)) for k, v in {"spiked": spiked, "large": large}.items()}
    limited, loss = limit_outliers(batch)
    first, second = (term.compute_residuals(sample) for term, sample in limited.items())
    assert first["spiked"][0, 6:8].tolist() == pytest.approx([1, 20])
    assert second["large"].item() == 500 and loss.item() == pytest.approx(399 + 400 + 500**2)
