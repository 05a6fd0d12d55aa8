"""A solution's files for other programs: NumPy, VTK and CSV."""

import csv
import io
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import meshio

from kanlab.support import files


def export_fields(
    names: Sequence[str], axes: Sequence[np.ndarray], fields: Mapping[str, np.ndarray]
) -> dict[str, bytes]:
    """Fields on a uniform grid, each indexed like `axes`."""
    padding = 3 - len(axes)
    header = [
        "# vtk DataFile Version 3.0",
        "kanlab",
        "BINARY",
        "DATASET STRUCTURED_POINTS",
        "DIMENSIONS " + " ".join([str(len(axis)) for axis in axes] + ["1"] * padding),
        "ORIGIN " + " ".join([str(axis[0]) for axis in axes] + ["0"] * padding),
        "SPACING " + " ".join([str(np.diff(axis).mean()) for axis in axes] + ["1"] * padding),
        f"POINT_DATA {np.prod([len(axis) for axis in axes])}",
    ]
    vtk = "\n".join(header).encode()
    for name, values in fields.items():
        vtk += f"\nSCALARS {name} double\nLOOKUP_TABLE default\n".encode()
        vtk += values.astype(">f8").tobytes("F")
    arrays = {f"axis_{name}": axis for name, axis in zip(names, axes, strict=True)}
    return {"field.npz": files.serialize_arrays(arrays | dict(fields)), "field.vtk": vtk + b"\n"}


def format_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue().encode()


def export_cells(points: np.ndarray, cells: np.ndarray, fields: Mapping[str, np.ndarray]) -> bytes:
    """A VTK file of simplices [cells, 1 to 4] on points [n, d], with fields [n] at the points."""
    cell_type = ("vertex", "line", "triangle", "tetra")[cells.shape[1] - 1]
    mesh = meshio.Mesh(
        np.pad(points, [(0, 0), (0, 3 - points.shape[1])]), [(cell_type, cells)], dict(fields)
    )
    with tempfile.TemporaryDirectory() as directory:
        meshio.write(path := Path(directory, "cells.vtk"), mesh, "vtk42")
        return path.read_bytes()
