"""`ball` by PETSc: active-set Newton, geometric multigrid and grid sequencing.

Prints [seconds, max error at the nodes] for each grid. The seconds include all coarser grids.
"""

import json
import time

import numpy as np
from petsc4py import PETSc
from scipy import sparse

CONTACT = 0.697965148223374
PETSc.Options().insertString(
    "-snes_type vinewtonrsls -snes_rtol 1e-6 -ksp_type cg -ksp_rtol 1e-3 -pc_type mg"
)


def solve_ball(grid: PETSc.DMDA, u: PETSc.Vec) -> np.ndarray:
    """Returns the exact solution at the nodes."""
    n = grid.getSizes()[0]
    x = np.linspace(-2, 2, n)
    r, edge = np.hypot(x, x[:, None]).ravel(), np.maximum(abs(x), abs(x[:, None])).ravel() == 2
    cap = np.sqrt(1 - np.minimum(r, 0.9) ** 2)
    outer = -(CONTACT**2) / np.sqrt(1 - CONTACT**2) * np.log(np.maximum(r, CONTACT) / 2)
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n))
    whole, inner = sparse.kronsum(line, line, "csr"), sparse.diags_array(1.0 * ~edge)
    matrix = (inner @ whole @ inner + sparse.diags_array(4.0 * edge)).tocsr()
    matrix.sort_indices()
    load = np.where(edge, 4 * outer, -whole @ (outer * edge))
    operator = PETSc.Mat().createAIJ(matrix.shape, csr=(matrix.indptr, matrix.indices, matrix.data))
    lower, upper = u.duplicate(), u.duplicate()
    lower.array[:] = np.where(r <= 0.9, cap, (1 - 0.9 * r) / np.sqrt(0.19))
    upper.set(PETSc.INFINITY)

    def residual(_: PETSc.SNES, v: PETSc.Vec, out: PETSc.Vec) -> None:
        operator.mult(v, out)
        out.array[:] -= load

    snes = PETSc.SNES().create()
    snes.setDM(grid)
    snes.setFunction(residual, u.duplicate())
    snes.setJacobian(lambda *_: None, operator)
    snes.setVariableBounds(lower, upper)
    PETSc.Options()["pc_mg_galerkin"] = "both"
    snes.setFromOptions()
    snes.solve(None, u)
    assert snes.getConvergedReason() > 0
    return np.where(r <= CONTACT, cap, outer)


curve, start_time = [], time.process_time()
grid = PETSc.DMDA().create([9, 9], stencil_width=1, stencil_type="star")
u = grid.createGlobalVec()
for _ in range(9):
    exact = solve_ball(grid, u)
    curve.append([time.process_time() - start_time, float(np.abs(u.array - exact).max())])
    if len(curve) < 9:
        coarse, grid = grid, grid.refine()
        before, u = u, grid.createGlobalVec()
        coarse.createInterpolation(grid)[0].mult(before, u)
print(json.dumps(curve[4:]))
