"""The figure of a phase change problem's volume and energy."""

from kanlab.core.problem import Figures
from kanlab.pde.phase_change.balance import Balance
from kanlab.support.plotting import create_panels


def draw_balance(balance: Balance) -> Figures:
    figure, (left, right) = create_panels(1, 2, (3.8, 2.8))
    left.plot(balance.times, balance.liquid_volumes)
    left.set(xlabel="t", ylabel="liquid volume")
    right.plot(balance.times, balance.stored_energies, label="stored")
    right.plot(balance.times, balance.supplied_energies, "--", label="supplied")
    right.set(xlabel="t", ylabel="energy")
    right.legend()
    yield "balance", figure
