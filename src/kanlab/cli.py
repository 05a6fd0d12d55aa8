"""The command line: Hydra composes a config, and invalid input becomes one error message."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from kanlab.config.compose import CONFIG_DIRECTORY, resolve_config, translate_errors
from kanlab.config.limits import limit_config_files
from kanlab.errors import UserError
from kanlab.support.interrupts import Interrupted
from kanlab.sweep.command import build_resume_command, get_first_option
lazy from kanlab.sweep.driver import run_launched, run_single


@contextmanager
def _report_user_errors() -> Iterator[None]:
    try:
        with translate_errors():
            yield
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (Interrupted, KeyboardInterrupt) as error:
        # The work is saved. A normal exit would wait for the reference solver's native code.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(128 + getattr(error, "number", signal.SIGINT))


def _run_task(config: DictConfig) -> None:
    settings = HydraConfig.get()
    if settings.mode == RunMode.MULTIRUN:
        return run_launched(
            resolve_config(config, settings.runtime), Path(settings.sweep.dir).absolute()
        )
    directory = Path(settings.run.dir).absolute()
    try:
        with _report_user_errors():
            plain = resolve_config(config, settings.runtime)
            return run_single(plain, directory, build_resume_command(directory, "hydra.run.dir"))
    finally:
        # Invalid input leaves the default directory empty. One that the user named is kept.
        if not any("hydra.run.dir=" in override for override in settings.overrides.hydra):
            with suppress(OSError):
                directory.rmdir()


def _check_flags() -> None:
    """Reject the combinations of Hydra's flags for which it would raise a bare ValueError."""
    arguments = get_args_parser().parse_args()
    modes = ("run", "multirun", "cfg", "info", "shell_completion")
    flags = [f"--{mode.replace('_', '-')}" for mode in modes if getattr(arguments, mode)]
    if len(flags) > 1 and not arguments.help:
        raise UserError(
            f"{' and '.join(flags)} cannot be combined. To print one run's settings, drop -m, give "
            "each key one value, and use --cfg job."
        )
    if arguments.resolve and not (arguments.cfg or arguments.help):
        raise UserError("--resolve needs --cfg, as in --cfg job --resolve.")


def _skip_final_collections() -> None:
    """They take two seconds. Triton's bindings would then list their objects as leaks on stderr."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then propagates exceptions.
    # Otherwise torch's idle threads spin on the cores that NumPy needs, doubling the run time.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # NumPy and SciPy have a pool each.
    gc.set_threshold(20_000)  # The default spends a fifth of the import time on collections.
    atexit.register(_skip_final_collections)
    OmegaConf.register_new_resolver(
        "unique", lambda: os.urandom(3).hex(), use_cache=True, replace=True
    )
    sys.argv[1:] = [
        w for argument in sys.argv[1:] for w in (get_first_option(argument), argument) if w
    ]
    with _report_user_errors(), limit_config_files():
        _check_flags()
        hydra.main(str(CONFIG_DIRECTORY), "config", version_base="1.3")(_run_task)()
