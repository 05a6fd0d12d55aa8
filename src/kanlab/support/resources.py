"""The cores and memory that a job may use."""

import os
from dataclasses import dataclass

import psutil
from joblib import cpu_count

_MEBIBYTE = 2**20


@dataclass(frozen=True)
class Allocation:
    core_count: int
    memory_bytes: int
    is_remote: bool = False
    """Whether each job gets this allocation to itself, on another machine."""


def get_local_allocation() -> Allocation:
    """This machine's resources or, inside a Slurm job, the job's share of them."""
    core_count = cpu_count()
    allocated_cores = os.getenv("SLURM_CPUS_PER_TASK") or os.getenv("SLURM_CPUS_ON_NODE")
    core_count = min(core_count, int(allocated_cores or core_count))
    allocated_mebibytes = int(os.getenv("SLURM_MEM_PER_NODE") or 0) or core_count * int(
        os.getenv("SLURM_MEM_PER_CPU") or 0
    )
    memory_bytes = psutil.virtual_memory().total
    return Allocation(
        core_count, min(memory_bytes, allocated_mebibytes * _MEBIBYTE or memory_bytes)
    )
