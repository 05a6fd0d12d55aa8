"""From a problem and Hydra's overrides to a plain config, and from Hydra's errors to messages."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError
lazy import numpy as np

from kanlab.config.limits import check_interpolations, limit_config_files
from kanlab.config.trainer import apply_trainer_keys, reject_unsupported_key
from kanlab.errors import UserError, suggest_name
lazy from kanlab.support import files

type ProblemSource = str | PathLike[str] | Mapping[str, Any]
"""A built-in problem's name, a YAML file's path, or the content of such a file."""

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "conf"
    if (_PACKAGE_DIRECTORY / "conf").is_dir()
    else _PACKAGE_DIRECTORY.parents[1] / "conf"
)
"""Inside the package when it is installed from a wheel, else at the top of the checkout."""


def _select_size(problem: Any, small: int, large: int) -> int:
    """`large` for three or four coordinates without local terms. With more, it would overfit."""
    keys = "domain", "parameters", "equation", "initial", "outflow"
    domain, parameters, *others = (problem.get(key) for key in keys)
    count = sum(len(part) for part in (domain, parameters) if OmegaConf.is_dict(part))
    return (
        large
        if count == 4 or (count == 3 and (parameters or others != [None, None, []]))
        else small
    )


OmegaConf.register_new_resolver("by_size", _select_size, replace=True)


def resolve_config(config: DictConfig, runtime: Any) -> dict[str, Any]:
    """The resolved settings, with the chosen options' names. `runtime` is hydra.runtime."""
    choices = {g: str(o) for g, o in runtime.choices.items() if o is not None and "/" not in g}
    for source in runtime.config_sources:
        for group, option in choices.items():
            user_path, builtin_path = (
                Path(top, group, f"{option}.yaml") for top in (source.path, CONFIG_DIRECTORY)
            )
            if (
                source.schema == "file"
                and user_path.exists()
                and builtin_path.exists()
                and not user_path.samefile(builtin_path)
            ):
                raise UserError(
                    f"{group}={option}: {user_path} is hidden by the built-in {group} of the "
                    f"same name. Rename your file, for example to my_{option}.yaml."
                )
    if "method" not in config:
        raise UserError(
            f"problem={choices.get('problem')}: the file names no family. Begin it with "
            "`defaults: [obstacle, _self_]`, or with another family instead of obstacle."
        )
    if "family" in choices and next(iter(config.problem)) != "_target_":
        raise UserError(
            f"problem={choices.get('problem')}: the family's defaults would replace the file's "
            "keys. Put _self_ last, as in `defaults: [obstacle, _self_]`."
        )
    choices.pop("family", None)
    check_interpolations(OmegaConf.to_container(config), ("problem",))
    values = {key: config[key] for key in config if key not in ("hydra", "family")}
    plain: dict[Any, Any] = {
        key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        if OmegaConf.is_config(value)
        else value
        for key, value in values.items()
    }
    return apply_trainer_keys({"choices": dict(sorted(choices.items())), **plain})


def _explain_error(error: BaseException) -> str:
    """Hydra's own message, with a remedy, and without the advice that would hide a misspelt key."""
    text = str(error).partition("\nConfig search path")[0].strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        return f"{group}={option}: no such {group}. {suggest_name(option, error.options)}"
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} is missing. Give it a value."
    if isinstance(error, OverrideParseException):
        return (
            f"{error.override}: Hydra cannot read this. Write key=value, and put a formula in "
            "quotes that the shell preserves, as in 'problem.lower=\"1 - x**2\"'."
        )
    if text.startswith("Could not override") and "To append to your config use +" in text:
        override = text.rpartition("use +")[2]
        reject_unsupported_key(override)
        parent = getattr(error.__cause__, "parent_node", None)
        keys = [str(key) for key in parent or () if not str(key).startswith("_")]
        advice = suggest_name(str(getattr(error.__cause__, "key", "")), keys)
        return f"{override}: unknown key. {advice}"
    if isinstance(error, YAMLError):
        return f"{text}\nQuote a formula that has a comma or a colon, or starts with a symbol."
    return f"{text}: {error.__cause__}" if error.__cause__ and text.startswith("Error") else text


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise a mistake that Hydra, OmegaConf or the YAML parser finds as a `UserError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError, UnicodeError) as error:
        raise UserError(_explain_error(error)) from None


def _convert_to_plain(value: Any) -> Any:
    """Python's and NumPy's containers and scalars, as YAML can hold them."""
    match value:
        case Mapping():
            return {str(key): _convert_to_plain(item) for key, item in value.items()}
        case str() | PathLike():
            return str(value)
        case Sequence():
            return list(map(_convert_to_plain, value))
        case np.generic() | np.ndarray():
            return value.tolist()
    return value


def _read_problem(problem: ProblemSource) -> tuple[str, str]:
    """A name that no built-in problem has, and the YAML text."""
    if isinstance(problem, Mapping):
        return "own", yaml.safe_dump(_convert_to_plain(problem), sort_keys=False)
    path = Path(problem)
    try:
        text = path.read_text("utf-8")
    except OSError as error:
        raise UserError(f"problem={path}: {error.strerror}.") from None
    name = re.sub(r"\W", "_", path.stem, flags=re.A)
    is_reserved = (CONFIG_DIRECTORY / "problem" / f"{name}.yaml").exists() or not name[:1].isalpha()
    return f"own_{name}" if is_reserved else name, text


def compose_config(problem: ProblemSource, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The config that the command line would compose. It leaves Hydra's global instance alone."""
    if isinstance(overrides, str):
        raise UserError(f"overrides={overrides!r}: give a list, as in [{overrides!r}].")
    with tempfile.TemporaryDirectory() as directory, translate_errors(), limit_config_files():
        search_path = create_config_search_path(str(CONFIG_DIRECTORY))
        if isinstance(problem, str) and not problem.endswith((".yaml", ".yml")):
            name = problem
        else:
            name, text = _read_problem(problem)
            files.write_atomically(Path(directory, "problem", f"{name}.yaml"), text)
            directories = [Path(directory)]
            if not isinstance(problem, Mapping):  # As --config-dir would, for the files beside it.
                parent = Path(problem).absolute().parent
                directories += [parent.parent] * (parent.name == "problem")
            for path in directories:
                search_path.prepend("kanlab", f"file://{path}", SearchPathQuery("schema"))
        arguments = [f"problem={name}", *overrides]
        composed = ConfigLoaderImpl(search_path).load_configuration(
            "config", arguments, RunMode.RUN, from_shell=False
        )
        return resolve_config(composed, composed.hydra.runtime)
