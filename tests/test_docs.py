"""The manual's examples, run in order in an empty directory as a reader would.

A block that starts with `# mine/...` is a file. A block marked `long` is checked and not trained.
"""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ROOT, compose_test_config, read_results, run_command

from kanlab import cli
from kanlab.sweep import driver, plan

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = ("options.md", "own-pde.md")  # Their examples train to full accuracy.


def list_code_blocks(page):
    return re.findall(r"^```([^\n]*)\n(.*?)^```$", page.read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))
        for page in PAGES
        if {"sh", "python"} & dict(list_code_blocks(page)).keys()
    ],
)
def test_the_quick_examples_run(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "train").symlink_to(Path(sys.executable).with_name("kanlab"))
    for kind, text in list_code_blocks(page):
        if text.startswith("# mine/"):
            file = tmp_path / text.split()[1]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        elif kind in ("sh", "python"):
            program = ["bash", "-ec"] if kind == "sh" else [sys.executable, "-c"]
            text = re.sub(r"^scripts/test.*", "", text, flags=re.M)  # That is running now.
            run = run_command(text, program=program, cwd=tmp_path, env=os.environ | {"PATH": path})
            assert run.returncode == 0, f"{text}\n{run.stderr}"
    by_default = [r for r in read_results(tmp_path) if r["config"]["choices"]["optimizer"] == "lm"]
    assert {result["status"] for result in by_default} == {"ok"}


@pytest.mark.parametrize("name", SLOW_PAGES)
def test_the_problem_files_of_the_slow_pages_pass_their_checks(name, tmp_path):
    texts = [
        text for _, text in list_code_blocks(ROOT / "docs" / name) if text.startswith("# mine/")
    ]
    assert texts
    (tmp_path / "problem").mkdir()
    for text in texts:
        (tmp_path / "problem" / "mine.yaml").write_text(text)
        config = compose_test_config("problem=mine", search=tmp_path)
        assert plan.create_plan([plan.Request(config)], tmp_path).jobs


@pytest.mark.parametrize(
    "line",
    [
        line
        for page in PAGES
        for kind, text in list_code_blocks(page)
        for line in text.replace("\\\n", "").splitlines()
        if kind == "sh long" and line.startswith("kanlab ")
    ],
)
def test_the_long_commands_pass_their_checks(line, tmp_path, monkeypatch):
    planned = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
    monkeypatch.setattr(
        driver, "execute_sweep", lambda runs, *_: planned.append(plan.create_plan(runs, tmp_path))
    )
    cli.main()
    assert planned[0].jobs


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
