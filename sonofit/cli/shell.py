"""The Hydra shell that every command shares."""

import atexit
import gc
import io
import logging
import os
import re
import signal
import sys
import textwrap
from typing import NoReturn

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from sonofit.cli.allocator import keep_freed_memory
from sonofit.cli.ending import ending_together, is_lost_peer
from sonofit.cli.printing import show
from sonofit.cli.sweeps import Sweep
from sonofit.config.arguments import hydra_arguments, shipped
from sonofit.config.command import Command, explanation
from sonofit.console import log
from sonofit.errors import InputError, ReportedElsewhere
from sonofit.execution import download, execute

_CONFIGS = "pkg://sonofit.conf"
_FOR_EVAL_ONLY = re.compile(r"(run|decisions|trained_anatomy|label_map|ask_anew)=|model=(served|pretrained)$")


@ending_together()
def main(verb: str, help_text: str | None) -> None:
    typed_arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label or name may not fit the terminal's encoding
    if not {"-h", "--help"}.isdisjoint(typed_arguments):
        print(re.sub(r"<(data|model|recipe) configs>", lambda match: _listed(match[1]), help_text or ""))
        return

    if unknown := [word for word in typed_arguments if _is_unknown_flag(word)]:
        _fail(f"There is no {unknown[0]}. Settings are given as key=value, such as trainer.devices=2. See --help.")

    sweep, fetching = Sweep(), verb == "prepare" and "job=fetch" in typed_arguments
    if fetching:
        typed_arguments.remove("job=fetch")
        verb = "eval" if any(map(_FOR_EVAL_ONLY.match, typed_arguments)) else "train"

    @hydra.main(config_path=_CONFIGS, config_name=verb, version_base="1.3")
    def job(config: DictConfig) -> float | None:
        sys.argv[1:] = typed_arguments  # Lightning starts the other processes with these
        state = HydraConfig.get()
        config_dir = next((each.path for each in state.runtime.config_sources if each.provider == "command-line"), None)
        try:
            command = Command.from_hydra(verb, config, state.overrides.task, config_dir)
            if fetching:
                print(download(command))
            elif state.mode == RunMode.MULTIRUN and not command.config.get("study"):
                return sweep.run(command, state)
            else:
                show(command, execute(command))
        except ReportedElsewhere:
            sys.exit(0)  # a failing exit would make Lightning kill the process that is printing the message
        except InputError as error:  # before Hydra adds its list of overrides
            _fail(str(error).strip())
        except RuntimeError as error:
            if not is_lost_peer(error):
                raise
            _fail("Another of the job's processes has ended. If it gave no reason, it may have run out of memory.", 1)
        return None

    keep_freed_memory()
    atexit.register(gc.freeze)  # or Python would search every library for garbage on its way out
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors arrive here
    # Left to itself, Lightning ends a terminated job with status 0, and a scheduler takes it for finished.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.argv[1:] = hydra_arguments(typed_arguments)
    try:
        job()
        sweep.conclude()
    except (HydraException, OmegaConfBaseException) as error:
        _fail(explanation(error, verb))
    except KeyboardInterrupt:
        sys.exit(130)
    except SystemExit as ending:  # Lightning turns Ctrl-C into status 1
        sys.exit(130 if isinstance(ending.__context__, KeyboardInterrupt) else ending.code)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _is_unknown_flag(word: str) -> bool:
    """Hydra also takes the beginning of a flag."""
    flags = (flag for action in get_args_parser()._actions for flag in action.option_strings)
    return word.startswith("--") and not any(flag.startswith(word.partition("=")[0]) for flag in flags)


def _fail(message: str, status: int = 2) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)


def _listed(group: str) -> str:
    return textwrap.fill(", ".join(shipped(group)), 110, subsequent_indent=" " * 10)
