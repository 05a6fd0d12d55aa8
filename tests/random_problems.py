"""Random problems with closed-form solutions, in random units and with a random offset in u.

The solutions are written in NumPy, in unit coordinates, independently of the problems' formulas.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import erf


class Case(NamedTuple):
    family: str
    keys: dict
    points: np.ndarray
    """Evenly spread over the region in which the error is measured."""
    values: np.ndarray
    measure_front_error: Callable[[np.ndarray], float]
    """From the coordinates in front.csv, relative to the longest side."""


class Units(NamedTuple):
    length: float
    origin: float
    height: float
    level: float


def create_units(rng):
    length, height = (10 ** rng.uniform(-3, 3, 2)).tolist()
    level = height * float(rng.choice([0, 1, -30, 1000]))
    return Units(length, length * float(rng.uniform(-2, 2)), height, level)


def create_obstacle_case(rng, units, keys, unit_points, unit_values, measure_front_error):
    """`keys` state a lower obstacle problem in the unit coordinates a and b."""
    length, origin, height, level = units
    side, names = int(rng.choice([1, -1])), "xy"[: unit_points.shape[1]]
    scaled = {
        "domain": {name: [origin, origin + length] for name in names},
        "let": {a: f"({x} - {origin})/{length}" for a, x in zip("ab", names, strict=False)},
        "source": f"{side * height / length**2}*({keys['source']})",
        "lower" if side == 1 else "upper": f"{level} + {side * height}*({keys['lower']})",
        "boundary": f"{level} + {side * height}*({keys['boundary']})",
    }
    return Case(
        "obstacle",
        scaled,
        origin + length * unit_points,
        level + side * height * unit_values,
        lambda front: measure_front_error((front - origin) / length),
    )


def measure_hausdorff_distance(actual, expected):
    distances = np.abs(np.subtract.outer(actual.ravel(), expected))
    return max(distances.min(0, initial=1).max(), distances.min(1).max(initial=0))


def create_string(rng, units):
    """A string on a wavy obstacle. Its gap grows as a power, and contact is degenerate above 2."""
    left, right, load, wave = rng.uniform([0.1, 0.55, 1, 0], [0.45, 0.9, 20, 6]).tolist()
    power, a = int(rng.choice([2, 2, 2, 3, 4])), np.linspace(0, 1, 2001)
    distance, obstacle = f"max({left} - a, a - {right})", f"0.2*sin({wave}*a)"
    force = f"{load * power * (power - 1)}*abs({distance})**{power - 2}"
    keys = {
        "source": f"{wave**2}*{obstacle} - {force}",
        "lower": obstacle,
        "boundary": f"{obstacle} + {load}*{distance}**{power}",
    }
    u = 0.2 * np.sin(wave * a) + load * np.maximum(left - a, a - right).clip(0) ** power
    return create_obstacle_case(
        rng, units, keys, a[:, None], u, lambda x: measure_hausdorff_distance(x, [left, right])
    )


def create_pin(rng, units):
    """A loaded string over a pin of any width down to 1e-8."""
    centre, top, half_width = (
        *rng.uniform([0.2, 0.02], [0.8, 1]).tolist(),
        10 ** rng.uniform(-8, -1),
    )
    ends, a = [centre - half_width, centre + half_width], np.linspace(0, 1, 2001)
    keys = {
        "source": -1,
        "lower": f"where(abs(a - {centre}) < {half_width}, {top}, -1)",
        "boundary": 0,
    }
    u = np.interp(a, [0, *ends, 1], [0, top, top, 0])
    u += (a * (a - ends[0])).clip(max=0) / 2 + ((a - ends[1]) * (a - 1)).clip(max=0) / 2
    return create_obstacle_case(
        rng, units, keys, a[:, None], u, lambda x: measure_hausdorff_distance(x, ends)
    )


def create_disc(rng, units):
    """A uniform load presses a disc of a membrane onto a tilted plane."""
    x, y, radius, tilt = rng.uniform([0.4, 0.4, 0.04, -0.3], [0.6, 0.6, 0.35, 0.3]).tolist()
    square = f"((a - {x})**2 + (b - {y})**2)"
    gap = f"{square} - {radius**2}*(1 + log({square}/{radius**2}))"
    keys = {"source": -4, "lower": f"{tilt}*a", "boundary": f"{tilt}*a + {gap}"}
    points = rng.random((20_000, 2))
    r = np.linalg.norm(points - [x, y], axis=1).clip(radius)
    u = tilt * points[:, 0] + r**2 - radius**2 * (1 + 2 * np.log(r / radius))

    def measure_front_error(front):
        return np.abs(np.linalg.norm(front - [x, y], axis=1) - radius).max() if len(front) else 1

    return create_obstacle_case(rng, units, keys, points, u, measure_front_error)


def create_slab(rng, units):
    """Neumann's solution for melting or freezing, from a phase with or without thickness."""
    length, origin, height, level = units
    root, duration = float(rng.uniform(0.1, 1.2)), float(10 ** rng.uniform(-2, 4))
    start, wall = float(rng.choice([0, 0.05, 0.3])), height * int(rng.choice([1, -1]))
    side = 2.4 * root * length
    similarity = f"(x - {origin})/{length}/(2*sqrt(t/{duration}))"
    keys = {
        "domain": {"x": [origin, origin + side], "t": [start * duration, duration]},
        "diffusivity": length**2 / duration,
        "latent_heat": float(height / (np.sqrt(np.pi) * root * np.exp(root**2) * erf(root))),
        "melting_point": level,
        "boundary": level + wall,
        "initial": f"{level} + {wall}*(1 - erf({similarity})/erf({root}))",
        "initial_front": origin + 2 * root * length * start**0.5,
    }
    x, t = rng.uniform([0, start], [2 * root, 1], (20_000, 2)).T
    x, t = x[x < 2 * root * t**0.5], t[x < 2 * root * t**0.5]

    def measure_front_error(front):
        expected = origin + 2 * root * length * np.sqrt(front[:, 1] / duration)
        return np.abs(front[:, 0] - expected).max() / side

    u = level + wall * (1 - erf(x / (2 * t**0.5)) / erf(root))
    points = np.column_stack([origin + length * x, duration * t])
    return Case("stefan", keys, points, u, measure_front_error)


def create_case(seed):
    rng = np.random.default_rng(seed)
    create = [create_string, create_slab, create_disc, create_pin, create_string][seed % 5]
    return create(rng, create_units(rng))
