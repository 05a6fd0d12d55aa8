"""The command line's arguments, as Hydra needs them and as a resume command repeats them."""

import re
import shlex
import sys
from itertools import pairwise
from pathlib import Path

from kanlab.config.compose import CONFIG_DIRECTORY


def get_first_option(argument: str) -> str | None:
    """`problem=a` for the argument `problem=a,b`, and None for any other kind of argument.

    Hydra first composes a sweep without its swept groups, so it would reject a key that only their
    options have. `cli.main` inserts this argument before the sweep's, which overrides it.
    """
    match = re.match(r"((\w+)=[\w.-]+),", argument)
    return match[1] if match and (CONFIG_DIRECTORY / match[2]).is_dir() else None


def build_resume_command(directory: Path, key: str) -> str:
    """The current command line, with the Hydra key `key` set to `directory`."""
    requested = [
        argument
        for argument, after in pairwise([*sys.argv[1:], ""])
        if argument != get_first_option(after)
    ]
    arguments = [
        argument for argument in requested if not argument.lstrip("+").startswith(f"{key}=")
    ]
    program = [sys.executable, sys.argv[0]] if sys.argv[0].endswith(".py") else sys.argv[:1]
    location = (
        str(directory) if re.fullmatch(r"[\w/.-]+", str(directory), re.A) else f'"{directory}"'
    )
    return shlex.join([*program, *arguments, f"{key}={location}"])
