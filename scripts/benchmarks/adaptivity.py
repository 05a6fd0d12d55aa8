"""Regions and fine detail: the default method beside finite elements alone."""

import numpy as np
from harness import MINIMAL_OUTPUT, ROOT, Table, TrainingResult, run_training

_PLANAR = ("nine_bumps", "pins", "two_sided", "valley", "plateau")
_SEED_COUNTS = {
    **dict.fromkeys(("disk_torsion", "ellipse", "l_shape", *_PLANAR[:-1]), 3),
    **dict.fromkeys(("plateau", "dome_3d", "spiral"), 1),
    **{f"{name} tolerance=1e-8": 3 for name in ("eop", "ball")},
    **{f"{name} tolerance=1e-4": 1 for name in _PLANAR},
}


def _train(case: str, override: str) -> TrainingResult:
    arguments = "--config-dir", str(ROOT / "tests" / "unseen"), *f"problem={case}".split()
    return run_training(*arguments, override, *MINIMAL_OUTPUT)


def _summarise(run: TrainingResult) -> tuple[str, float, float]:
    """The count of `ok` seeds, the median error or its estimate, and the median training time."""
    error = np.nan_to_num(run.get_median("rel_l2"), nan=run.get_median("estimated_rel_l2"))
    count = sum(result["status"] == "ok" for result in run.results)
    return f"{count} of {len(run.results)}", float(error), run.get_median("train_seconds")


def benchmark_adaptivity() -> Table:
    columns = "ok", "rel_l2", "seconds"
    yield "problem", *columns, "added", "network_nrmse", *(f"elements alone: {c}" for c in columns)
    for case, seed_count in _SEED_COUNTS.items():
        run = _train(case, f"seed={list(range(seed_count))}")
        kinds = ", ".join(r.get("local_terms", {}).get("kind", "none") for r in run.results)
        has_peer = "tolerance" not in case
        peer = _summarise(_train(case, "method=finite_element")) if has_peer else ("",) * 3
        yield case, *_summarise(run), kinds, run.get_median("network_nrmse"), *peer
