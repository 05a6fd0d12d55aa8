"""Figures of an inverse problem: the readings beside the fit, and each unknown function."""

from typing import Any

import numpy as np

from kanlab.core.problem import Figures
from kanlab.geometry.domain import Domain
from kanlab.pde.maps import draw_map
from kanlab.support.plotting import create_panels


def draw_inverse_figures(estimates: Any, domain: Domain) -> Figures:
    """`estimates` are `Estimates`."""
    axis = len(domain.space) if domain.has_time else 0
    figure, (left, right) = create_panels(1, 2, (3.8, 2.8))
    positions = estimates.points[:, axis]
    left.plot(positions, estimates.readings, ".", markersize=3, label="readings")
    left.plot(positions, estimates.readings + estimates.misfits, ".", markersize=1, label="fit")
    left.set(xlabel=domain.names[axis], ylabel="u")
    left.legend()
    right.plot(positions, estimates.misfits, ".", markersize=3)
    right.set(xlabel=domain.names[axis], ylabel="fit - reading")
    yield "readings", figure
    for name, curve in estimates.curves.items():
        coordinates = curve.unknown.coordinates
        if name in estimates.undetermined or len(coordinates) not in (1, 2):
            continue
        figure, panels = create_panels(1, len(coordinates), (3.8, 2.8))
        if len(coordinates) == 1:
            limits = curve.values - 1.96 * curve.errors, curve.values + 1.96 * curve.errors
            panels[0].fill_between(curve.points[:, 0], *limits, alpha=0.3, label="95% band")
            panels[0].plot(curve.points[:, 0], curve.values)
            panels[0].set(xlabel=coordinates[0], ylabel=name)
            panels[0].legend()
        else:
            ticks = list(map(np.unique, curve.points.T))
            for ax, values, title in zip(
                panels, (curve.values, curve.errors), (name, "standard error"), strict=True
            ):
                draw_map(ax, coordinates, ticks, values.reshape(len(ticks[0]), -1), title)
        yield f"unknown_{name}", figure
