"""The package as pip installs it. Its dependencies are borrowed from this environment."""

import os
import shutil
import sys
import sysconfig
import venv

import pytest
from helpers import ROOT, read_results, run_command


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_the_installed_command_runs_in_an_empty_directory(source, tmp_path):
    expected = f"git+file://{ROOT}"
    if source == "wheel":  # By way of the source archive, so that it too is complete.
        run_command("-m", "build", "--outdir", tmp_path, ROOT, program=[sys.executable], check=True)
        (expected,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    run_command(
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        expected,
        program=[sys.executable],
        check=True,
    )
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (empty := tmp_path / "empty").mkdir()
    assert (
        str(packages)
        in run_command(
            "-c", "import kanlab.cli as c; print(c.CONFIG_DIRECTORY)", program=[python], cwd=empty
        ).stdout
    )
    sweep = ["-m", "seed=0,1"] if source == "git" else []
    run = run_command(
        *sweep, "problem=eop", "steps=60", program=[python.with_name("kanlab")], cwd=empty
    )
    assert run.returncode == 0 and {result["status"] for result in read_results(empty)} == {"ok"}
    assert (
        run_command("outputs", program=[python.with_name("kanlab-report")], cwd=empty).returncode
        == 0
    )


def test_the_install_script_replaces_an_older_environment(tmp_path):
    for name in (
        "scripts/install",
        ".python-version",
        "requirements.txt",
        "tests/requirements.txt",
        "pyproject.toml",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (old_python := tmp_path / ".venv" / "bin" / "python").parent.mkdir(parents=True)
    for path in (old_python, old_python.with_name("pip")):
        path.write_text("#!/bin/sh\nexit 1\n")  # As the version check does on an older Python.
        path.chmod(0o755)
    script = [str(tmp_path / "scripts" / "install")]
    refused = run_command(program=script, env=os.environ | {"PYTHON": str(old_python)})
    assert refused.returncode == 2 and "requires Python 3.15" in refused.stderr
    # Without an index, pip stops after the environment is replaced.
    run_command(program=script, env=os.environ | {"PYTHON": sys.executable, "PIP_NO_INDEX": "1"})
    assert run_command("--version", program=[old_python]).stdout.startswith("Python 3.15")
