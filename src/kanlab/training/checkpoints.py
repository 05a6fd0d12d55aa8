"""Checkpoint files. Each seed has its own, so that it can resume in any stack."""

import numpy as np

from kanlab.config.schema import Job, identify_config
from kanlab.storage.results import CHECKPOINT_FILE
from kanlab.support import files
from kanlab.training.state import Snapshot
from kanlab.version import __version__


def _identify_run(job: Job, seed: int) -> str:
    """The keys of a checkpoint are attribute paths, so only the same version may read it."""
    return f"{__version__}/{identify_config(job.config)}/{seed}"


def write_checkpoints(job: Job, snapshot: Snapshot) -> None:
    for index, seed in enumerate(job.seeds):
        arrays = {name: values[index] for name, values in snapshot.items()}
        content = files.serialize_arrays(arrays | {"run_id": _identify_run(job, seed)})
        files.write_atomically(job.get_directory(seed) / CHECKPOINT_FILE, content)


def read_checkpoint(job: Job, seed: int) -> Snapshot | None:
    """The seed's state, or None if its file is missing, damaged or from another run."""
    try:
        arrays = files.read_arrays(job.get_directory(seed) / CHECKPOINT_FILE)
        return arrays if arrays.pop("run_id") == _identify_run(job, seed) else None
    except files.READ_ERRORS:
        return None


def read_snapshot(job: Job) -> Snapshot | None:
    """The stack's state, if every seed has a checkpoint."""
    checkpoints = [checkpoint for seed in job.seeds if (checkpoint := read_checkpoint(job, seed))]
    if len(checkpoints) < len(job.seeds):
        return None
    return {
        name: np.stack([checkpoint[name] for checkpoint in checkpoints]) for name in checkpoints[0]
    }
