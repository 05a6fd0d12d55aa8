"""Slurm's commands for one machine without accounting: `slurm_mock.py COMMAND ARGUMENTS`.

State lives in the directory MOCK_SLURM. Its file `faults` lists job ids that die at once, or holds
`refuse` (sbatch fails) or `pend` (no job starts).
"""

import os
import re
import subprocess
import sys
from pathlib import Path

MAX_ARRAY_SIZE = 3


def install(directory, faults=""):
    """Create the commands in `directory`, and return an environment that uses them."""
    directory.mkdir()
    (directory / "faults").write_text(faults)
    for name in ("sbatch", "srun", "squeue", "scancel", "scontrol", "sacct"):
        (directory / name).write_text(f'#!/bin/sh\nexec {sys.executable} {__file__} {name} "$@"\n')
        (directory / name).chmod(0o755)
    return os.environ | {"PATH": f"{directory}:{os.environ['PATH']}", "MOCK_SLURM": str(directory)}


def submit_script(state, script_path):
    script, faults = Path(script_path).read_text(), (state / "faults").read_text().split()
    options = dict(re.findall(r"^#SBATCH --([\w-]+)=(\S+)", script, re.M))
    last_index = int(re.findall(r"\d+", options.get("array", "0-0"))[1])
    if "refuse" in faults or last_index >= MAX_ARRAY_SIZE:
        sys.exit("sbatch: error: Batch job submission failed: Invalid partition or array")
    array_id = str(1 + len(list(state.glob("*.sbatch"))))
    (state / f"{array_id}.sbatch").write_text(script)
    for index in range(last_index + 1):
        variables = {"SLURM_JOB_ID": array_id, "SLURM_CPUS_PER_TASK": options["cpus-per-task"]}
        job_id = array_id
        if "array" in options:
            variables |= {"SLURM_ARRAY_JOB_ID": array_id, "SLURM_ARRAY_TASK_ID": str(index)}
            job_id += f"_{index}"
        if job_id not in faults:
            (marker := state / f"{job_id}.queued").touch()
        if job_id not in faults and "pend" not in faults:
            subprocess.Popen(
                ["bash", "-c", 'bash "$0"; rm "$1"', script_path, marker],
                env=os.environ | variables,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
    print(f"Submitted batch job {array_id}")


def run_command(name, arguments):
    state = Path(os.environ["MOCK_SLURM"])
    match name:
        case "sbatch":
            submit_script(state, arguments[-1])
        case "srun":
            os.execv(sys.executable, arguments[arguments.index(sys.executable) :])
        case "squeue":
            print(*(path.stem for path in state.glob("*.queued")), sep="\n")
        case "scancel":
            for array_id in arguments:
                for path in [
                    *state.glob(f"{array_id}.queued"),
                    *state.glob(f"{array_id}_*.queued"),
                ]:
                    path.unlink()
        case "scontrol":
            print(f"MaxArraySize            = {MAX_ARRAY_SIZE}")
        case "sacct":
            sys.exit("Slurm accounting storage is disabled")


if __name__ == "__main__":
    run_command(sys.argv[1], sys.argv[2:])
