import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import run_command
from scipy import stats

from kanlab.errors import UserError
from kanlab.report import plots
from kanlab.report.groups import collect_groups
from kanlab.report.labels import Labels
from kanlab.report.statistics import STATISTICS, describe_sample
from kanlab.report.summary import write_summary
from kanlab.report.tables import Table
from kanlab.storage.results import Result, write_history


def store_results(directory, errors, model="kan", problem="eop", **keys):
    for seed, error in enumerate(errors):
        location = directory / f"{problem}-{model}-{sorted(keys.items())}" / str(seed)
        Result(
            status="diverged" if error is None else "ok" if error < 1 else "unconverged",
            seed=seed,
            parameters=10 * keys.get("width", 1) * keys.get("grid", 1),
            train_seconds=2.0,
            metrics={} if error is None else {"rel_l2": error},
            config={
                "choices": {"problem": problem, "model": model},
                "model": {"kind": model, **keys},
                "seed": seed,
            },
        ).write(location)
        write_history(
            location, [{"stage": "a", "step": step, "loss": (seed + 1) / step} for step in (1, 5)]
        )


def test_the_statistics_are_scipys():
    values = np.random.default_rng(0).lognormal(-10, 1, 101)
    actual = describe_sample(values)
    expected = [
        values.mean(),
        np.median(values),
        values.std(ddof=1),
        stats.trim_mean(values, 0.25),
        stats.gmean(values),
    ]
    assert [actual[name].value for name in STATISTICS] == pytest.approx(expected, rel=1e-12, abs=0)
    low, high = stats.bootstrap((values,), np.mean, method="percentile", rng=1).confidence_interval
    assert actual["mean"].low < 1.01 * low and 0.99 * high < actual["mean"].high < 1.2 * high
    assert actual["median"][1:] == tuple(stats.quantile_test(values, q=0).confidence_interval())
    normal = np.array([-1.0, 0.5, 2])
    assert describe_sample(normal)["mean"][1:] == pytest.approx(
        tuple(stats.ttest_1samp(normal, 0).confidence_interval())
    )


@pytest.mark.parametrize("seeds", [2, 3, 4, 6, 10, 100])
@pytest.mark.parametrize("shape", ["normal", "log-normal", "score"])
def test_intervals_reach_their_coverage(shape, seeds):
    distribution = stats.norm(10) if shape == "normal" else stats.lognorm(1)
    middle = distribution.expect(
        lb=distribution.ppf(0.25), ub=distribution.ppf(0.75), conditional=True
    )
    truths = {"mean": distribution.mean(), "median": distribution.median(), "iqm": middle}
    samples = distribution.rvs((400, seeds), random_state=1)
    if shape == "score":
        samples, truths = 1 - samples, {name: 1 - truth for name, truth in truths.items()}
    else:
        quantiles = distribution.ppf((np.arange(10**5) + 0.5) / 10**5)
        truths["geometric_mean"] = stats.gmean(quantiles)
    actual = [describe_sample(sample, is_score=shape == "score") for sample in samples]
    for name, truth in (truths | {"std": distribution.std()}).items():
        if name == "median" and seeds < 6:
            assert np.isnan([row[name][1:] for row in actual]).all()
        else:  # 0.92 is 2.75 standard errors below 0.95.
            coverage = np.mean([row[name].low <= truth <= row[name].high for row in actual])
            assert 0.92 <= coverage <= (0.99 if (shape, seeds) == ("normal", 100) else 1), name


def test_a_rate_of_success_has_the_binomial_interval():
    assert describe_sample(np.ones(10), is_score=True)["mean"] == pytest.approx((1, 0.025**0.1, 1))


def test_a_missing_interval_has_its_reason(tmp_path):
    for count in (5, 6):
        store_results(tmp_path, np.linspace(0.1, 0.2, count))
        summary = write_summary([tmp_path], tmp_path)
        is_missing = pd.read_csv(tmp_path / "statistics.csv")["median_low"].isna().all()
        for text in (summary.text, summary.page_path.read_text()):
            assert ("needs 6 seeds" in text) == is_missing == (count == 5)


def test_summary_csv_counts_every_seed_and_is_reproducible(tmp_path):
    store_results(tmp_path, [1e-4, 3e-4, 50.0, None])
    store_results(tmp_path, [2e-3], "mlp")
    write_summary([tmp_path], tmp_path)
    first = (tmp_path / "summary.csv").read_text()
    assert first.splitlines()[0] == "model,metric,n,failed,mean,median,ci_low,ci_high"
    kan, mlp = pd.read_csv(tmp_path / "summary.csv").to_dict("records")
    assert (kan["n"], kan["failed"], kan["median"], kan["mean"]) == (
        3,
        1,
        3e-4,
        pytest.approx(50.0004 / 3),
    )
    assert np.isnan([mlp["ci_low"], mlp["ci_high"]]).all()
    assert pd.read_csv(tmp_path / "statistics.csv").loc[
        0, ["unconverged", "worst", "worst_seed"]
    ].tolist() == [1, 50, 2]
    write_summary([tmp_path, tmp_path], tmp_path)
    assert (tmp_path / "summary.csv").read_text() == first and len(
        pd.read_csv(tmp_path / "runs.csv")
    ) == 5


def test_comparisons_are_paired_allow_ties_and_stay_within_a_problem(tmp_path):
    base = np.random.default_rng(0).lognormal(-8, 1, 20)
    store_results(tmp_path, base)
    store_results(tmp_path, base * 1.01, "mlp")
    store_results(tmp_path, base + 1e-6 * (-1) ** np.arange(20), "resnet")
    store_results(tmp_path, [1e-9] * 3, "kan", "stefan")
    store_results(tmp_path, [1e-2] * 3, "mlp", "stefan")
    summary = write_summary([tmp_path], tmp_path)
    rows = pd.read_csv(tmp_path / "comparisons.csv").query(
        "first == 'problem=eop model=kan' and second == 'problem=eop model=mlp'"
    )
    assert rows[["wins", "probability"]].values.tolist() == [[20, 1]]
    assert (
        rows["difference"].item() == pytest.approx(-0.01 * base.mean())
        and rows["difference_high"].item() < 0
    )
    assert rows[["ratio", "ratio_low", "ratio_high"]].values[0] == pytest.approx([1 / 1.01] * 3)
    assert len(summary.sentences) == 4 and "cannot tell" in summary.sentences[-1]
    assert any("cannot tell" in s and "resnet" in s and "=kan" in s for s in summary.sentences)
    assert any("model=kan beats problem=eop model=mlp" in s for s in summary.sentences)


def test_in_a_large_sweep_models_are_paired_by_size_as_well_as_the_best(tmp_path):
    for width in (1, 2, 3):
        for factor, model in ((1, "kan"), (1.1, "mlp")):
            store_results(tmp_path, [factor / width] * 2, model, width=width)
    write_summary([tmp_path], tmp_path)
    rows = pd.read_csv(tmp_path / "comparisons.csv")
    assert len(rows) == 5 + 2 and np.isclose(rows["ratio"], 1 / 1.1).sum() == 3


def test_groups_are_named_by_every_key_that_differs_between_them(tmp_path):
    store_results(tmp_path, [0.1], grid=5, width=8)
    store_results(tmp_path, [0.2], grid=10, width=4)
    names = [line.group.name for line in write_summary([tmp_path], tmp_path).primary_summaries]
    assert names == ["model.grid=5 model.width=8", "model.grid=10 model.width=4"]


def test_figures_follow_what_varied(tmp_path):
    for grid in (5, 10):
        for width in (8, 16):
            store_results(
                tmp_path / "a", [1 / grid / width, 2 / grid / width], grid=grid, width=width
            )
    store_results(tmp_path / "b", [0.1, 0.2])
    varied, plain = (
        {p.stem for p in write_summary([tmp_path / name], tmp_path / name).figures} for name in "ab"
    )
    assert plain == {"spread", "curves"}
    assert varied - plain == {"error_by_grid", "error_by_parameters", "error_by_time"}
    assert "figures/error_by_grid.png" in (tmp_path / "a" / "summary.md").read_text()
    assert (tmp_path / "a" / "summary.tex").read_text().count(r"\\") == 5


def draw_figures(directory, **labels):
    return dict(plots.draw_summary_figures(collect_groups([directory])[0], Labels(labels)))


def test_lines_join_only_a_series_and_a_model_keeps_its_colour(tmp_path):
    for model in ("kan", "mlp"):
        for grid, width in product((5, 10), (8, 16, 32)):
            store_results(tmp_path / model, [1 / grid / width], model, grid=grid, width=width)
    both, alone = (
        draw_figures(path)["error_by_parameters"] for path in (tmp_path, tmp_path / "mlp")
    )
    lines = {bars.get_label(): bars.lines[0] for bars in both.axes[0].containers}
    assert len(lines) == 6 and lines["KAN, width = 8"].get_xdata().tolist() == [400, 800]
    colours = {bars.lines[0].get_color() for bars in alone.axes[0].containers}
    assert colours == {lines["MLP, width = 8"].get_color()} != {lines["KAN, width = 8"].get_color()}


def test_a_sweep_over_a_problems_number_is_plotted_against_it(tmp_path):
    for p in (2, 3, 4):
        Result(
            status="ok",
            seed=0,
            metrics={"rel_l2": 1e-5 * p, "contact_size": 1 / p},
            config={"choices": {"problem": "my_wedge"}, "problem": {"p": p}},
        ).write(tmp_path / str(p))
    (ax,) = draw_figures(tmp_path, **{"problem.p": "exponent"})["contact_size_by_p"].axes
    assert ax.lines[0].get_xydata().tolist() == [[2, 1 / 2], [3, 1 / 3], [4, 1 / 4]]
    assert (ax.get_xlabel(), ax.get_title()) == ("exponent", "my_wedge")
    for _ in range(2):
        write_summary([tmp_path], tmp_path)
    assert {path.name for path in tmp_path.glob("figures/error*")} == {
        "error_by_p.pdf",
        "error_by_p.png",
    }
    assert r"problem=my\_wedge problem.p=2" in (tmp_path / "summary.tex").read_text()
    with pytest.raises(UserError, match=r"labels\.rel_l2"):
        write_summary([tmp_path], tmp_path, {"rel_l2": r"$\nonsense$"})


def test_the_report_names_a_damaged_file_continues_and_needs_no_torch(tmp_path):
    store_results(tmp_path / "a", [0.1, 0.2, 0.3])
    store_results(tmp_path / "b", [0.1, 0.2], "mlp")
    damaged = next((tmp_path / "a").rglob("result.json"))
    damaged.write_text('{"format": 1, "sta')
    script = (
        "import sys, kanlab.report.cli as cli; cli.run_report(); assert 'torch' not in sys.modules"
    )
    run = run_command("a", "b", program=[sys.executable, "-c", script], cwd=tmp_path)
    assert run.returncode == 0 and str(damaged) in run.stderr
    assert pd.read_csv(tmp_path / "a" / "summary.csv")["n"].tolist() == [2, 2]


def test_users_text_stays_text():
    table = Table(["key"], [["=1+1"], ["<b>x**2|$y_1$ [a](b)"], [r"\input{a}%"], [-1.5]])
    assert table.to_csv().splitlines()[1::3] == ["'=1+1", "-1.5"]
    assert r"\<b\>x\*\*2\|\$y_1\$ [a]\(b)" in table.to_markdown()
    assert r"\textbackslash{}input\{a\}\%" in table.to_latex()
