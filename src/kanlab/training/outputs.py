"""The assessment of each trained seed, and the files in its directory."""

import itertools
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from kanlab.config.schema import Job, compute_json_digest
from kanlab.core.parameters import ParameterSet
from kanlab.core.problem import Assessment, Criteria, Figures
from kanlab.core.solution import Solution
from kanlab.core.stage import Termination
from kanlab.factory import ComponentFactory
from kanlab.storage.results import (
    CHECKPOINT_FILE,
    WEIGHTS_FILE,
    Result,
    StageResult,
    Status,
    get_versions,
    record_failure,
    write_history,
)
from kanlab.support import files, interrupts
from kanlab.support.compiled import read_training_clock
from kanlab.training.advice import add_training_advice, explain_divergence
from kanlab.training.checkpoints import write_checkpoints
from kanlab.training.loop import TrainingLoop
from kanlab.version import __version__
lazy from kanlab.support import plotting
lazy from kanlab.training import figures

type ProgressCallback = Callable[[int, str], None]
"""Receives the number of steps so far, and a short status."""


def write_results(
    job: Job, factory: ComponentFactory, loop: TrainingLoop, report_progress: ProgressCallback
) -> None:
    """Assess each seed of a finished loop, and write its directory."""
    report_status = partial(report_progress, int(loop.state.counters["step_count"].max()))
    report_status("checking the solution")
    settings = factory.settings
    limits = settings.tolerance, settings.front_tolerance, settings.reference_timeout
    digest = compute_json_digest([__version__, settings.problem, settings.inputs, *limits])
    cache_path = job.root / "references" / f"{digest}.npz"
    criteria = Criteria(*limits, cache_path, report_status)
    for index, seed in enumerate(job.seeds):
        try:
            interrupts.raise_if_interrupted()
            _write_seed(job, factory, loop, index, criteria)
        except interrupts.Interrupted:  # Keep the trained weights of the remaining seeds.
            remaining = {name: values[index:] for name, values in loop.create_snapshot().items()}
            write_checkpoints(replace(job, seeds=job.seeds[index:]), remaining)
            raise
        except Exception as error:
            record_failure(job, [seed], error)


@torch.no_grad()
def _write_seed(
    job: Job, factory: ComponentFactory, loop: TrainingLoop, index: int, criteria: Criteria
) -> None:
    seed, counters, log = job.seeds[index], loop.state.counters[index], loop.state.logs[index]
    directory, step_count = job.get_directory(seed), int(counters["step_count"])
    method = factory.extract_seed(loop.method, index)
    write_history(directory, log.history)
    parameters, start_time = ParameterSet(*method.get_solution_modules()), read_training_clock()
    is_finite = all(weights.isfinite().all() for weights in parameters.tensors)
    if is_finite := is_finite and not counters["has_diverged"]:
        if not log.has_termination(Termination.TIME_LIMIT, Termination.TRAINER_STOP):
            method.adapt(criteria.report_progress)
        method.postprocess()
    seconds = float(counters["seconds"]) + read_training_clock() - start_time
    solution = Solution(method.get_predictor(), factory.problem.columns, seed)
    status: Status = "diverged"
    assessment = Assessment({}, explain_divergence(factory.settings, step_count, log.failure))
    if is_finite:
        assessment = factory.problem.assess(method, solution, criteria)
        status = "unconverged" if assessment.failure_reason else "ok"
        add_training_advice(assessment, factory.settings, step_count, log)
        for name, content in assessment.files.items():
            files.write_atomically(directory / name, content)
    weights_content = files.serialize_arrays(solution.to_arrays())
    files.write_atomically(directory / WEIGHTS_FILE, weights_content)
    result = Result(
        status=status,
        reason=assessment.failure_reason,
        seed=seed,
        parameters=method.count_parameters(),
        steps=step_count,
        stages=[StageResult(**stage) for stage in log.stages],
        train_seconds=seconds,
        metrics={name: v if math.isfinite(v) else None for name, v in assessment.metrics.items()},
        notes=method.list_notes() + assessment.notes,
        config=job.config | {"seed": seed},
        versions=get_versions(),
        weights_digest=files.compute_digest(weights_content),
        **assessment.extras,
    )
    if job.show_result:
        job.show_result(result, directory)
    if is_finite and seed in job.figure_seeds:
        own_figures = figures.draw_history(log.history), figures.draw_edges(parameters.networks)
        _save_figures(job, seed, itertools.chain(*own_figures, assessment.figures()))
    result.write(directory)  # It marks the seed as finished.
    for name in (CHECKPOINT_FILE, "error.txt"):
        (directory / name).unlink(missing_ok=True)


def _save_figures(job: Job, seed: int, named_figures: Figures) -> None:
    directory = job.get_directory(seed) / "figures"
    existing_names = {path.name for path in directory.glob("*")}
    try:
        plotting.save_figures(named_figures, directory, existing_names, job.config.get("labels"))
    except OSError:
        raise
    except Exception as error:  # A failed figure must not lose the result.
        print(f"A figure in {directory} could not be drawn: {error!r}", file=sys.stderr)
