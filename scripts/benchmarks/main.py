"""Measure kanlab beside its peers, and print a Markdown table for each section."""

import argparse
import itertools
from pathlib import Path

import adaptivity
import discovery
import general
import harness
import kernels
import matrix
import phase_change
import random_systems
import scale
import solving
import systems

SECTIONS = {
    "steps": solving.benchmark_steps,
    "layers": solving.benchmark_layers,
    "defaults": solving.benchmark_defaults,
    "ball": solving.benchmark_ball,
    "adaptivity": adaptivity.benchmark_adaptivity,
    "general": general.benchmark_targets,
    "general_models": general.benchmark_models,
    "general_unseen": general.benchmark_unseen,
    "break_even": general.benchmark_break_even,
    "phase_change": phase_change.benchmark_targets,
    "phase_change_unseen": phase_change.benchmark_unseen,
    "inverse": phase_change.benchmark_inverse,
    "coverage": phase_change.benchmark_coverage,
    "scipy": phase_change.benchmark_scipy,
    "evaluation": solving.benchmark_evaluation,
    "kernels": kernels.benchmark_kernels,
    "cell": discovery.benchmark_cell,
    "sindy": discovery.benchmark_sindy,
    "silverbox": systems.benchmark_silverbox,
    "odebench": systems.benchmark_odebench,
    "random": random_systems.benchmark_random_systems,
    "sweeps": scale.benchmark_sweeps,
    "matrix": matrix.benchmark_matrix,
    "interfaces": matrix.benchmark_interfaces,
    "scale": scale.benchmark_scaling,
    "gpu": scale.benchmark_gpu,
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all)")
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    output_directory = Path(harness.create_run_directory()).parent
    print(f"B = {harness.measure_baseline_step():.3f} s. The runs are kept in {output_directory}")
    for name in names:
        rows = SECTIONS[name]()
        header = next(rows)
        print(f"\n## {name}\n")
        for row in itertools.chain([header, ["---"] * len(header)], rows):
            cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
