"""kanlab-report and kanlab-dashboard."""

import argparse
import sys
from pathlib import Path

from kanlab.errors import UserError
lazy from kanlab.report.dashboard import publish_dashboard
lazy from kanlab.report.summary import write_summary


def run_report() -> None:
    parser = argparse.ArgumentParser("kanlab-report", description="Rebuild a summary from results.")
    parser.add_argument("directories", nargs="+", type=Path, help="sweeps or runs, finished or not")
    parser.add_argument("--out", type=Path, help="where to write it (default: the first directory)")
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        nargs=2,
        metavar=("NAME", "TEXT"),
        help="a metric's, key's or option's text in figures",
    )
    arguments = parser.parse_args()
    for directory in arguments.directories:
        if not directory.is_dir():
            parser.error(f"{directory} is not a directory")
    out = arguments.out or arguments.directories[0]
    try:
        summary = write_summary(arguments.directories, out, dict(arguments.label))
        print(summary.text, f"Summary: {summary.page_path}", sep="\n")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")


def run_dashboard() -> None:
    parser = argparse.ArgumentParser("kanlab-dashboard", description="Create the W&B dashboard.")
    parser.add_argument("--project", default="kanlab")
    parser.add_argument("--entity", help="the team or user (default: your own)")
    parser.add_argument("--group", help="show only this sweep: the name of its directory")
    parser.add_argument("--metric", default="rel_l2", help="or estimated_rel_l2, discovery_r2, ...")
    arguments = parser.parse_args()
    try:
        print(publish_dashboard(**vars(arguments)))
    except UserError as error:
        sys.exit(f"Error: {error}")
