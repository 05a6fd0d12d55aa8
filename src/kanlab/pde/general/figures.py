"""Figures of a solution in time, and of its family."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from kanlab.core.problem import Figures
from kanlab.pde.complementarity import SIDES
from kanlab.pde.family import describe_member, list_members
from kanlab.pde.general.view import View
from kanlab.pde.maps import draw_fronts, draw_map
from kanlab.support.plotting import create_panels

_MAX_PANELS = 4


def _draw_maps(view: View, cases: Sequence[Mapping[str, float]]) -> Figure:
    """A column for each case: the solution, and below it its gap or its error."""
    has_error, has_gap = view.exact is not None, bool(view.predictor.obstacles)
    figure, panels = create_panels(1 + (has_error or has_gap), len(cases), (3.3, 2.7))
    hidden = {name: view.anchor[name] for name in view.domain.space.names[2:]}
    if hidden:
        figure.suptitle(f"at {describe_member(hidden)}", fontsize=8, wrap=True)
    for column, case in zip(panels.reshape(-1, len(cases)).T, cases, strict=True):
        ticks, fields = view.sample_fields([0, 1], case)
        fronts = view.trace_fronts(case)
        maps = [(describe_member(case) or "solution", fields["u"], "viridis")]
        if has_error:
            maps.append(("|error|", abs(fields["u"] - fields["exact"]), "magma"))
        elif has_gap:
            gaps = [abs(fields["u"] - fields[SIDES[side]]) for side in view.predictor.obstacles]
            maps.append(("distance to the obstacle", np.min(gaps, 0), "magma"))
        for ax, (title, values, colours) in zip(column, maps, strict=True):
            aspect = {} if view.domain.names[1] in view.domain.space.names else {"aspect": "auto"}
            draw_map(ax, view.domain.names, ticks, values, title, cmap=colours, **aspect)
            draw_fronts(ax, fronts, "white")
    return figure


def _draw_curves(view: View, cases: Sequence[Mapping[str, float]], has_fronts: bool) -> Figure:
    """Each case along the first coordinate, and with `has_fronts` its front over the first two."""
    figure, panels = create_panels(1, 1 + has_fronts, (4, 3))
    names = view.domain.names
    for case, colour in zip(
        cases, colormaps["viridis"](np.linspace(0, 0.9, len(cases))), strict=True
    ):
        ticks, fields = view.sample_fields([0], case)
        panels[0].plot(
            ticks[0], fields["u"], color=colour, label=describe_member(case) or "solution"
        )
        if has_fronts:
            draw_fronts(panels[1], view.trace_fronts(case), colour)
    if has_fronts:
        panels[1].set(xlabel=names[0], ylabel=names[1], title="free boundary")
        panels[1].set(xlim=view.domain.bounds[0], ylim=view.domain.bounds[1])
    for name in fields.keys() & SIDES.values():
        panels[0].plot(
            ticks[0], fields[name], "--", color="0.5", scaley=False, label=f"{name} obstacle"
        )
    panels[0].set(xlabel=names[0], ylabel="u")
    figure.legend(loc="outside right upper", fontsize=7)
    return figure


def draw_general_figures(view: View) -> Figures:
    domain, times = view.domain, view.list_times(_MAX_PANELS)
    has_plane = len(domain.space) + domain.has_time > 1
    if has_plane:
        yield "solution", _draw_maps(view, times if len(domain.space) > 1 else [{}])
    if len(domain.space) == 1:
        yield "profiles" if has_plane else "solution", _draw_curves(view, times, has_fronts=False)
    if domain.parameter_axes:
        members = sorted(list_members(domain)[:9], key=lambda member: [*member.values()])
        yield "family", _draw_curves(view, members, has_plane and bool(view.predictor.labels))
