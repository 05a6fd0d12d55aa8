"""From requested runs to jobs: validate all, skip the finished ones, and stack the others."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import torch

from kanlab.config.schema import Config, Job, Settings, identify_config
from kanlab.config.trainer import TrainerSettings
from kanlab.factory import ComponentFactory, StepCost
from kanlab.storage.results import RESULT_FILE, Result, read_finished_result
from kanlab.support import files
from kanlab.support.resources import Allocation, get_local_allocation
from kanlab.training.checkpoints import read_checkpoint
lazy from kanlab.support.plotting import check_labels
lazy from kanlab.training.callbacks import create_user_callbacks

MAX_RUNS = 100_000

# On a CPU, stacking helps only while Python's overhead is a significant part of a step.
# Above this size, seeds that stop early would only wait for the others.
_STACK_MULTIPLICATIONS = 10**7
# A smaller step gains little from another thread, and takes four times as long if a core is busy.
_THREAD_MULTIPLICATIONS, _MAX_THREADS = 10**9, 8
_WORKER_BYTES = 700e6  # The libraries alone.
_REMOTE_GPU_BYTES = 16 * 10**9  # Assumed at submission. A job splits its stack if its GPU has less.


class Request(NamedTuple):
    config: Config
    overrides: Sequence[str] = ()
    """The overrides that compose the config on another machine, except for the seed."""


@dataclass
class _Group:
    request: Request
    cost: StepCost
    gpus: Sequence[int]
    """Their indices. It is empty for the CPU."""
    seeds: dict[int, None] = field(default_factory=dict)


@dataclass
class Plan:
    jobs: list[Job]
    overrides: list[Sequence[str]]
    """For each job."""
    directories: list[Path]
    """Of every requested seed, finished or not."""
    worker_count: int


def _create_groups(requests: Sequence[Request], allocation: Allocation) -> list[_Group]:
    """One checked group for each distinct configuration."""
    groups: dict[str, _Group] = {}
    descriptions: dict[str, None] = {}
    for config, overrides in requests:
        seed = Settings.from_config(config).seed
        key = json.dumps(config | {"seed": None})
        if key not in groups:
            factory = ComponentFactory(config)
            factory.problem.validate()
            if factory.settings.callbacks:
                create_user_callbacks(factory.settings.callbacks)
            if factory.settings.labels:
                check_labels(factory.settings.labels)
            descriptions |= dict.fromkeys(factory.problem.describe_inputs())
            if digests := factory.problem.get_input_digests():
                config = config | {"inputs": config.get("inputs", digests)}
            accelerator = factory.settings.trainer["accelerator"]
            remote_gpus = [0] * (accelerator in ("gpu", "cuda"))
            gpus = remote_gpus if allocation.is_remote else factory.list_gpus()
            groups[key] = _Group(
                Request(config, overrides), factory.estimate_step_cost(allocation), gpus
            )
        groups[key].seeds.update(dict.fromkeys(seed if isinstance(seed, list) else [seed]))
    for line in descriptions:
        print(line, flush=True)
    return list(groups.values())


def _find_directories(root: Path) -> dict[str, str]:
    """The names of the configurations' directories, by the identity of the configs stored there.

    A name depends on the version that chose it, and the stored config does not.
    """
    names: dict[str, str] = {}
    for directory in sorted(root.glob("*/")):
        for path in directory.glob(f"seed_*/{RESULT_FILE}"):
            with suppress(*files.READ_ERRORS):
                names.setdefault(identify_config(Result.read(path.parent).config), directory.name)
                break
    return names


def _get_checkpoint_position(job: Job, seed: int) -> tuple[int, ...]:
    """Seeds can share a stack only if they start from the same step of the same stage."""
    checkpoint = read_checkpoint(job, seed)
    return () if checkpoint is None else tuple(checkpoint["position"])


def _get_free_bytes(gpus: Sequence[int]) -> int:
    return min(torch.cuda.mem_get_info(index)[0] for index in gpus)


def _get_gpu_stack_size(cost: StepCost, gpu_bytes: int) -> int:
    """The portable path holds every basis function, hence the margin."""
    return max(1, gpu_bytes // (8 * cost.bytes))


def _get_stack_size(group: _Group, worker_count: int, allocation: Allocation) -> int:
    config = group.request.config
    if config.get("callbacks") or config["trainer"].get("max_time") is not None:
        return 1  # They stop the whole Trainer, and no seed may affect another.
    if config["stack"]:
        return int(config["stack"])
    share = math.ceil(len(group.seeds) / worker_count)
    if group.gpus:
        gpu_bytes = _REMOTE_GPU_BYTES if allocation.is_remote else _get_free_bytes(group.gpus)
        return min(share, _get_gpu_stack_size(group.cost, gpu_bytes))
    memory_limit = allocation.memory_bytes // (4 * worker_count * group.cost.bytes)
    speed_limit = _STACK_MULTIPLICATIONS // group.cost.multiplications
    return max(1, min(memory_limit, speed_limit, share))


def _split_into_stacks(job: Job, max_size: int) -> list[Job]:
    """The job's unfinished seeds, in stacks of nearly equal size."""
    pending, stacks = defaultdict(list), []
    for seed in job.seeds:
        if not read_finished_result(job.get_directory(seed)):
            pending[_get_checkpoint_position(job, seed)].append(seed)
    for matching in pending.values():
        count = math.ceil(len(matching) / max_size)
        stacks += [
            matching[k * len(matching) // count : (k + 1) * len(matching) // count]
            for k in range(count)
        ]
    figure_seeds = set(job.figure_seeds)
    return [
        replace(job, seeds=tuple(stack), figure_seeds=tuple(figure_seeds.intersection(stack)))
        for stack in stacks
    ]


def replan_job(job: Job) -> list[Job]:
    """A job's unfinished seeds, in stacks that fit the GPU of the node that runs it."""
    factory, max_size = ComponentFactory(job.config), len(job.seeds)
    if (gpus := factory.list_gpus()) and not job.config["stack"]:
        max_size = _get_gpu_stack_size(factory.estimate_step_cost(), _get_free_bytes(gpus))
    return _split_into_stacks(job, max_size)


def _count_workers(groups: Sequence[_Group], allocation: Allocation) -> int:
    """How many jobs share the allocation."""
    if allocation.is_remote:
        return 1
    if gpu_counts := [len(group.gpus) for group in groups if group.gpus]:
        return min(*gpu_counts, sum(len(group.seeds) for group in groups))
    requested_threads = max(int(group.request.config["threads"] or 1) for group in groups)
    worker_bytes = _WORKER_BYTES + max(group.cost.bytes for group in groups)
    worker_count = min(
        allocation.core_count // requested_threads,
        int(0.8 * allocation.memory_bytes / worker_bytes),
    )
    for group in groups:
        device_count = TrainerSettings.from_block(group.request.config["trainer"]).device_count
        worker_count = min(worker_count, device_count or worker_count)
    # Count finished runs too, so that a resumed sweep has the same thread counts and rounding.
    return max(1, min(worker_count, sum(len(group.seeds) for group in groups)))


def create_plan(
    requests: Sequence[Request], root: Path, allocation: Allocation | None = None
) -> Plan:
    allocation = allocation or get_local_allocation()
    groups, directory_names = _create_groups(requests, allocation), _find_directories(root)
    worker_count = _count_workers(groups, allocation)
    result, seen = Plan([], [], [], worker_count), set[Path]()
    for group in groups:
        config, seeds = group.request.config, tuple(group.seeds)
        useful_count = min(1 + group.cost.multiplications // _THREAD_MULTIPLICATIONS, _MAX_THREADS)
        core_share = max(1, allocation.core_count // worker_count)
        threads = int(config["threads"] or min(core_share, useful_count))
        figure_seeds = {"all": seeds, "first": seeds[:1], "none": ()}[config["figures"]]
        job = Job(
            config, seeds, root, threads, figure_seeds, directory_names.get(identify_config(config))
        )
        directories = {
            seed: directory for seed in seeds if (directory := job.get_directory(seed)) not in seen
        }
        seen.update(directories.values())
        result.directories += directories.values()
        stack_size = _get_stack_size(group, worker_count, allocation)
        stacks = _split_into_stacks(replace(job, seeds=tuple(directories)), stack_size)
        result.jobs += stacks
        result.overrides += [group.request.overrides] * len(stacks)
    return result
