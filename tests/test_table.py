import numpy as np
import pandas as pd
import pytest
from helpers import CASES, compose_test_config, run_single_seed

from kanlab.errors import UserError
from kanlab.ode import table

ROWS = [[run, 0.25 * k, -1.5 * k, 1000.125 + k] for run in (1, 2) for k in range(20)]
LINES = ["run,t,x,v", *(",".join(map(str, row)) for row in ROWS)]
CLEAN = "\n".join(LINES) + "\n"


def read_content(text, directory, columns=None):
    (directory / "runs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return table.read_table(directory / "runs.csv", ["x", "v"], columns).runs


def edit_table(line, text):
    return "\n".join([*LINES[: line - 1], text, *LINES[line:]])


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "letter case and units": edit_table(1, "Run,Time (s),X [m],V"),
    "a row of units": CLEAN.replace("v\n", "v\n-,s,m,1/s\n"),
    "a title": 'Trial 3: x and v over t,,,\n"5"" disc"\n\n' + CLEAN,
    "a Latin-1 title": b"20 \xb0C\n" + CLEAN.encode(),
    "empty rows": CLEAN.replace("\n2,0.0", "\n\n,,,\n2,0.0") + ",,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "extra columns": "\n".join(f'{k or ""},{line},"a, b"' for k, line in enumerate(LINES)),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in LINES),
    "merged run cells": "\n".join(
        line if k in (0, 1, 21) else line[1:] for k, line in enumerate(LINES)
    ),
    "interleaved runs": "\n".join(
        [LINES[0], *(LINES[1 + k // 2 + 20 * (k % 2)] for k in range(40))]
    ),
    "units after a slash": edit_table(1, "run,t/s,x/m,v/(m/s)"),
    "spaces, and units": CLEAN.replace(",", " ").replace("t x v", "t (s) x [m] v (m / s)"),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
    "comments": CLEAN.replace("\n2,0.0", "\n# The second run, at 3 pm\n2,0.0"),
    "R's row names": "\n".join(
        ['"run","t","x","v"', *(f'"{k}",{line}' for k, line in enumerate(LINES[1:]))]
    ),
    "run labels with #": CLEAN.replace("\n1,", "\n#1,").replace("\n2,", "\n#2,"),
    "run labels NA and None": CLEAN.replace("\n1,", "\nNA,").replace("\n2,", "\nNone,"),
    "capitals": CLEAN.upper(),
    "time beside T": "\n".join(
        ["T,run,Time,x,v", *(f"{k},{line}" for k, line in enumerate(LINES[1:]))]
    ),
    "ditto marks last": "\n".join([f"{LINES[0]},notes", *(f'{line},"' for line in LINES[1:])]),
    "ditto marks first": "\n".join([f"notes,{LINES[0]}", *(f'",{line}' for line in LINES[1:])]),
    "ditto marks around": "\n".join([f"a,{LINES[0]},b", *(f'",{line},"' for line in LINES[1:])]),
    "ditto marks as labels": "\n".join(
        line if k in (0, 1, 21) else f'"{line[1:]}' for k, line in enumerate(LINES)
    ),
    "notes of two lines": "\n".join(
        [f"{LINES[0]},notes", *(f'{line},"a, b\nc"' for line in LINES[1:])]
    ),
    "typographic minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_users_save_them(name, tmp_path):
    actual = [np.column_stack(run[:2]) for run in read_content(SAME[name], tmp_path)]
    np.testing.assert_array_equal(actual, np.reshape(ROWS, (2, 20, 4))[..., 1:])


def test_empty_cells_are_unmeasured(tmp_path):
    states = read_content(edit_table(3, "1,0.25,,NaN"), tmp_path)[0].states
    assert np.argwhere(np.isnan(states)).tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edit_table(1, "run,when,x,v"), "line 1 has no column 't'"),
        (edit_table(1, "run,t,a,b"), "no column 'x or v'"),
        (edit_table(1, "run,t,x,x"), "2 columns named 'x'"),
        (
            "title\n\n" + edit_table(5, "1,0.5,0,0"),
            "line 7: in run '1', t = 0.5 repeats the time on line 6",
        ),
        (edit_table(5, "1,0.1,0,0"), "line 5: .* goes backward"),
        (edit_table(1, "trial,t,x,v"), "line 22: .*a column named run"),
        (edit_table(5, "1,,0,0"), "line 5 has no t"),
        (edit_table(5, "1,0.75,oops,0"), "line 5, column x: 'oops'"),
        (edit_table(5, "1,0.75,inf,0"), "line 5, column x: 'inf'"),
        (edit_table(5, "1,0,75,0,0"), "line 5 has more cells"),
        (edit_table(5, "1,0,75,0,5,0,5"), "line 5"),
        (edit_table(5, '1,0.75,0,"1,003.125"'), "line 5, column v.*thousands"),
        (CLEAN + "3,0,0,0\n", "run '3', from line 42, has too few rows"),
        ("\n".join(LINES[:8]), "too few rows: 7"),
        (LINES[0], "too few rows: 0"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "UTF-16.*UTF-8"),
        (edit_table(1, "run,T (K),x,v"), "'T \\(K\\)' is ambiguous"),
        (
            "\n".join(["n,run,T,x,v", *(f"{k},{line}" for k, line in enumerate(LINES[1:]))]),
            "'T' is ambiguous",
        ),
        (edit_table(1, "run,t,x (m),x (ft)"), "2 columns named 'x'"),
        (CLEAN.replace(",", " ").replace("run", "the run"), "4 cells under the 5 words"),
        (edit_table(1, "(no, label),t,x,v"), "separator splits the name"),
        (edit_table(5, "#" + LINES[4]), "line 5 starts with #"),
    ],
    ids=lambda value: repr(value[-25:]),
)
def test_errors_name_the_cause_and_the_line(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_content(text, tmp_path)


@pytest.mark.parametrize(
    "name", ["savetxt.txt", "iso.csv", "r_write_table.txt", "slash.csv", "hashrun.csv"]
)
def test_files_from_other_programs(name):
    (run,) = table.read_table(CASES / "data" / name, ["angle", "rate"]).runs
    times = 0.25 * np.arange(40)
    expected = np.column_stack([times, np.cos(times), -np.sin(times)])
    np.testing.assert_allclose(np.column_stack(run[:2]), expected, atol=1e-4)


def write_timestamps(date_format, step, count=40):
    times = pd.date_range("2026-03-01 09:00", periods=count, freq=step)
    return "t;x;v\n" + "".join(
        f"{text};{k};0\n" for k, text in enumerate(times.strftime(date_format))
    )


@pytest.mark.parametrize(
    ("date_format", "seconds"),
    [
        ("%Y-%m-%dT%H:%M:%S.%f+02:00", 0.25),
        ("%Y/%m/%d %H:%M", 3600),
        ("%d.%m.%Y %H:%M", 3600),
        ("%d/%m/%Y", 86400),
        ("%m/%d/%Y", 86400),
        ("%m/%d/%Y %I:%M:%S %p", 600),
        ("%d %b %Y", 86400),
        ("%H:%M:%S,%f", 0.25),
    ],
)
def test_timestamps_become_seconds(date_format, seconds, tmp_path):
    (run,) = read_content(write_timestamps(date_format, pd.Timedelta(seconds=seconds)), tmp_path)
    np.testing.assert_array_equal(run.times, seconds * np.arange(40))


@pytest.mark.parametrize("date_format", ["%d/%m/%Y %H:%M", "%M:%S"])
def test_ambiguous_timestamps_are_rejected(date_format, tmp_path):
    with pytest.raises(UserError, match=r"line 2, column t: .* is ambiguous"):
        read_content(write_timestamps(date_format, "3661s"), tmp_path)


def test_a_workbook_reads_as_its_csv(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["Run", "Time", "x (m)", "v"])
    frame["Time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(frame["Time"], "s")
    with pd.ExcelWriter(path := tmp_path / "runs.xlsx") as workbook:
        pd.DataFrame({"About": ["Measured by hand"]}).to_excel(workbook, sheet_name="About")
        frame.to_excel(workbook, sheet_name="Data", startrow=2)
    actual = [np.column_stack(run[:2]) for run in table.read_table(path, ["x", "v"]).runs]
    np.testing.assert_array_equal(actual, np.reshape(ROWS, (2, 20, 4))[..., 1:])
    with pd.ExcelWriter(path, mode="a") as workbook:
        frame.to_excel(workbook, sheet_name="Copy")
    with pytest.raises(UserError, match="worksheets Data, Copy"):
        table.read_table(path, ["x", "v"])


def test_columns_name_the_variables(tmp_path):
    text = edit_table(1, "Trial,Year,v,Speed (m/s)")
    actual = read_content(text, tmp_path, {"run": "trial", "t": "Year", "x": "v", "v": "Speed"})
    np.testing.assert_array_equal(
        [np.column_stack(run[:2]) for run in actual], np.reshape(ROWS, (2, 20, 4))[..., 1:]
    )
    with pytest.raises(UserError, match=r"problem\.columns\.t=Yaer .*Did you mean 'Year'"):
        read_content(text, tmp_path, {"t": "Yaer"})


def test_a_run_prints_which_column_became_which_variable(tmp_path, capsys):
    data = f"problem.data={CASES / 'data' / 'time_and_T.csv'}"
    run_single_seed(
        compose_test_config("problem=duffing", data, "+problem.columns.x=angle", "steps=1"),
        tmp_path,
    )
    assert (
        "t = column 'time', x = column 'angle'; 500 rows in 1 run. Not used: T."
        in capsys.readouterr().out
    )
