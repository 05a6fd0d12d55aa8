"""The command line: invalid input, output directories and exit statuses."""

import json
import shlex
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import (
    QUICK_OVERRIDES,
    ROOT,
    TRAIN_COMMAND,
    compose_test_config,
    list_options,
    read_results,
    run_command,
    run_single_seed,
    wait_until,
)

import kanlab
from kanlab import cli
from kanlab.core.solution import restore_solution
from kanlab.errors import UserError
from kanlab.factory import ComponentFactory
from kanlab.sweep import driver
from kanlab.training.loop import TrainingLoop

FAMILIES = ["obstacle", "dynamics", "phase_change"]  # `stefan` is also an example.
MEMBRANE = "defaults: [obstacle, _self_]\ndomain: {x: [0, 1]}\n"
FORMAT_1_RESULT = ROOT / "tests" / "stored" / "format_1" / "stefan_kan"
TINY = ["problem=melting", "steps=3", "method.points=100"]


def get_error_message(arguments, directory, monkeypatch, capsys):
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "argv", ["kanlab", *arguments])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    assert stop.value.code == 2 and not list(directory.glob("outputs/*"))
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.gird=15", "model.gird=15: unknown key. Did you mean 'grid'?"),
        ("+model.gird=15", "model.gird=15: unknown key. Did you mean 'grid'?"),
        ("+sed=1", "sed=1: unknown key. Did you mean 'seed'?"),
        ("+loss.heat=1", "loss.heat=1.0: unknown term"),
        ("+trainer.device=2", "trainer.device=2: unknown key"),
        ("model=mlp model.grid=5", "model.grid=5: unknown key"),
        ("problem=eopp", "problem=eopp: no such problem. Did you mean 'eop'?"),
        ("model.grid=-3", "model.grid=-3: Input should be greater than or equal to 1"),
        ("model.order=6", "model.order=6"),
        ("model.refine=[7]", "multiple"),
        ("seed=-1", "seed=-1"),
        ("steps=many", "steps=many"),
        ("loss.pde=-1", "loss"),
        ("model.width=100000", "model.width=100000 model.depth=3 model.grid=4: too large"),
        ("model.width=1500", "too large for memory"),
        ("method.points=1000000000", "too large for memory"),
        ("problem.lower=z", "problem.lower: unknown name 'z'"),
        ("problem.lower=2", "below the obstacle"),
        ("problem.lower=sin(x)", "quotes"),
        ("model.grid=5,10", "-m"),
        ("seed=range(3)", "-m"),
        ("problem=dynamics", "problem.states"),
        ("problem=stefan +method.front.widht=3", "method.front.widht=3: unknown key. Did you"),
        ("problem=stefan +method.front.width=-3", "method.front.width=-3"),
        ("-m model=kan,mlp --cfg job", "--multirun and --cfg cannot be combined"),
        ("logger.project=a/b", "logger.project=a/b: W&B takes"),
        ("--resolve", "--resolve needs --cfg"),
        ("method=shooting", "method=shooting"),
        ("-m model.grid=5,-1 seed=0,1", "model.grid=-1"),
        ("-m seed=range(1000000000)", "Split the sweep"),
    ],
)
def test_invalid_input_gets_one_message(arguments, message, tmp_path, monkeypatch, capsys):
    assert message in get_error_message(arguments.split(), tmp_path, monkeypatch, capsys)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("eop", MEMBRANE + "lower: -1", "hidden by the built-in"),
        ("own", MEMBRANE + "lower: -x^2", "Write **"),
        ("own", MEMBRANE + "lower: -1\nlet: {a: min(x, 1)}", "put it in quotes"),
        ("own", MEMBRANE + "lower: [", "line 3"),
        ("own", MEMBRANE + "lower: -1\nlower: 0", "duplicate key"),
        ("own", "domain: {x: [0, 1]}\nlower: -1", "names no family"),
        ("own", "defaults: [obstacle]\ndomain: {x: [0, 1]}\nlower: 1", "below the obstacle"),
        ("own", "defaults: [_self_, obstacle]\ndomain: {x: [0, 1]}\nlower: -1", "_self_ last"),
    ],
)
def test_invalid_input_in_a_file_gets_one_message(
    name, text, message, tmp_path, monkeypatch, capsys
):
    (tmp_path / "mine" / "problem").mkdir(parents=True)
    (tmp_path / "mine" / "problem" / f"{name}.yaml").write_text(text)
    assert message in get_error_message(
        ["--config-dir", "mine", f"problem={name}"], tmp_path, monkeypatch, capsys
    )


def test_help_and_input_errors_do_not_wait_for_heavy_imports(tmp_path):
    program = [sys.executable, "-X", "importtime", TRAIN_COMMAND[1]]
    help_output, refused = (
        run_command(argument, program=program, cwd=tmp_path)
        for argument in ("--help", "model.grid=0")
    )
    assert (
        help_output.returncode == 0
        and "problem: " in help_output.stdout
        and " torch" not in help_output.stderr
    )
    assert (
        refused.returncode == 2
        and "Traceback" not in refused.stderr
        and "lightning" not in refused.stderr
    )


@pytest.mark.parametrize(
    "choice",
    [
        f"{group}={name}"
        for group in ("problem", "experiment")
        for name in list_options(group)
        if name not in FAMILIES
    ],
)
def test_every_shipped_config_passes_its_checks(choice):
    factory = ComponentFactory(compose_test_config(choice))
    factory.problem.validate()
    assert factory.estimate_step_cost().bytes < 2e9


@pytest.mark.slow
def test_lm_at_the_papers_width_stays_within_4_gb(tmp_path):
    script = (
        "import resource, kanlab.cli; kanlab.cli.main(); print(resource.getrusage(0).ru_maxrss)"
    )
    arguments = ["model.width=48", "model.grid=12", "steps=1", *QUICK_OVERRIDES]
    run = run_command(*arguments, program=[sys.executable, "-c", script], cwd=tmp_path)
    assert read_results(tmp_path)[0]["steps"] == 1 and int(run.stdout.split()[-1]) < 4e6


def test_a_nan_is_diverged_and_an_exception_is_failed(tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match="1"):
        run_single_seed(
            compose_test_config(
                "experiment=paper_eop", "model.width=4", "steps=50", "optimizer.lr=1e30"
            ),
            tmp_path / "a",
        )
    assert (
        read_results(tmp_path / "a")[0]["status"] == "diverged"
        and read_results(tmp_path / "a")[0]["steps"] < 5
    )
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="1"):
        patch.setattr(TrainingLoop, "take_step", lambda self: 1 / 0)
        run_single_seed(compose_test_config(*TINY), tmp_path / "b")
    assert read_results(tmp_path / "b")[0]["reason"].startswith("ZeroDivisionError")
    assert run_single_seed(compose_test_config(*TINY), tmp_path / "b")["status"] != "failed"


def test_a_directory_never_reuses_or_overwrites_another_result(tmp_path):
    first = run_single_seed(compose_test_config(*TINY), tmp_path)
    assert run_single_seed(compose_test_config(*TINY, "threads=2"), tmp_path) == first
    driver.run_single(compose_test_config(*TINY, "problem.latent_heat=2"), tmp_path, "kanlab")
    assert len(read_results(tmp_path)) == 2 and first in read_results(tmp_path)
    with pytest.raises(UserError, match="holds 2 results"):
        kanlab.load(tmp_path)


def test_loading_imports_nothing_that_a_result_names(tmp_path, monkeypatch):
    result = read_results(shutil.copytree(FORMAT_1_RESULT, tmp_path / "format_1"))[0]
    run_single_seed(compose_test_config(*TINY), tmp_path / "format_2")
    arrays = kanlab.load(tmp_path / "format_2").to_arrays()
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    for target in ("planted.Model", "os.system", "kanlab.cli.main"):
        result["config"]["model"]["_target_"] = target
        (tmp_path / "format_1" / "result.json").write_text(json.dumps(result))
        with pytest.raises(UserError, match="_target_"):
            kanlab.load(tmp_path / "format_1")
        manifest = arrays["manifest"].tobytes().replace(b'"kan"', f'"{target}"'.encode())
        with pytest.raises(UserError, match="_target_"):
            restore_solution(arrays | {"manifest": np.frombuffer(manifest, np.uint8)})


def test_an_interrupted_run_resumes_to_the_same_result(tmp_path):
    """The sweep's test does the same with SIGTERM."""
    number = signal.SIGINT
    arguments = ["experiment=paper_eop", "model.width=4", "method.points=100", "steps=1500"]
    run = subprocess.Popen(
        [*TRAIN_COMMAND, *arguments, *QUICK_OVERRIDES],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    )
    wait_until(lambda: list(tmp_path.rglob("checkpoint.npz")))
    time.sleep(0.3)
    run.send_signal(number)
    error_output = run.communicate()[1]
    assert (
        run.returncode == 128 + number
        and "Traceback" not in error_output
        and not read_results(tmp_path)
    )
    assert (
        run_command(program=shlex.split(error_output.splitlines()[-1]), cwd=tmp_path).returncode
        == 0
    )
    (resumed,) = read_results(tmp_path)
    assert (
        resumed["metrics"]
        == run_single_seed(compose_test_config(*arguments), tmp_path / "whole")["metrics"]
    )
    script = "import kanlab; print(kanlab.load('outputs')([[0.1, 0.2]])[0])"
    loaded = run_command(program=[sys.executable, "-c", script], cwd=tmp_path)
    assert np.float32(loaded.stdout) == kanlab.load(tmp_path / "whole")([[0.1, 0.2]])[0]


def test_a_closed_output_pipe_costs_no_result(tmp_path):
    command = [*TRAIN_COMMAND, *TINY, *QUICK_OVERRIDES]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert [result["steps"] for result in read_results(tmp_path)] == [3]
